// Package matrix applies the product rules of package configs to calls. It serves package caps, the ccl command
// and the run time, so that all three give the same answer.
package matrix

import "github.com/ccl/ccl/hal"

// Verdict says how a product carries out a call. Package caps documents the values.
type Verdict string

// The verdicts, from best to worst.
const (
	Native      Verdict = "native"
	Composed    Verdict = "composed"
	Fallback    Verdict = "fallback"
	Unsupported Verdict = "unsupported"
)

// String returns the lower-case name.
func (v Verdict) String() string { return string(v) }

// Target is what all calls of one communicator share. Empty fields take their defaults.
type Target struct {
	Product       string
	Release       string // the library's version; by default the oldest release that has the product
	Mode          string // the expansion mode; by default the product's own
	Scope         string // server (default), supernode or cluster
	Graph         string // none (default), dynamic or static
	Workload      string // inference (default) or training
	Deterministic bool
	Ranks         int // 2 by default
}

// Call is one operation, reduced to what a verdict can depend on.
type Call struct {
	Kind    hal.Kind
	DType   hal.DType    // 0 for Barrier
	Op      hal.ReduceOp // 0 unless Kind.Reduces
	Bytes   int          // the whole vector: for the gathers and scatters, the larger buffer
	InPlace bool
}

// Answer is a verdict and its grounds.
type Answer struct {
	Verdict Verdict
	Reason  string // the rule that decided
	Source  string // where the vendor states it
	Instead string // the nearest call or setting that does better, if there is one
}
