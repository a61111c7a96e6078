package ccl

import (
	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
)

// DType is the type of a buffer's elements.
type DType = hal.DType

// The element types. Those without a Go type are given by [SliceAs].
// Float8E4M3 and Float8E5M2 are the OCP formats E4M3FN and E5M2.
const (
	Int8       = hal.Int8
	Int16      = hal.Int16
	Int32      = hal.Int32
	Int64      = hal.Int64
	Uint8      = hal.Uint8
	Uint16     = hal.Uint16
	Uint32     = hal.Uint32
	Uint64     = hal.Uint64
	Float16    = hal.Float16
	BFloat16   = hal.BFloat16
	Float32    = hal.Float32
	Float64    = hal.Float64
	Float8E4M3 = hal.Float8E4M3
	Float8E5M2 = hal.Float8E5M2
)

// ReduceOp is the way a reduction combines the ranks' elements.
type ReduceOp = hal.ReduceOp

// The reductions. Avg is the sum divided by the number of ranks; for integers it is the true mean, truncated toward zero.
const (
	Sum  = hal.Sum
	Prod = hal.Prod
	Max  = hal.Max
	Min  = hal.Min
	Avg  = hal.Avg
)

// Verdict says how a product carries out a call. See [Comm.Check].
type Verdict = caps.Verdict

// The verdicts, from best to worst.
const (
	Native      = caps.Native      // the vendor has this call, in the chosen mode
	Composed    = caps.Composed    // built from the vendor's other calls
	Fallback    = caps.Fallback    // the vendor runs it outside the chosen mode; the policy "strict" refuses it
	Unsupported = caps.Unsupported // the vendor cannot compute it; only the policy "portable" runs it, on the host
)
