package trace

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Call sums up the operations, meant for the backend, that differ only in size.
type Call struct {
	Signature
	Times uint64 `json:"times"`
	Count int    `json:"count"` // the largest Entry.Count
	Bytes int    `json:"bytes"` // the largest buffer
}

// Signature is all that a verdict on a call depends on, but for its size and its communicator.
type Signature struct {
	Op       string `json:"op"`
	DType    string `json:"dtype,omitempty"`
	Reduce   string `json:"reduce,omitempty"`
	InPlace  bool   `json:"in_place,omitempty"`
	Training bool   `json:"training,omitempty"` // made through Comm.ForTraining
	Enqueued bool   `json:"enqueued,omitempty"`
}

func newCall(c recorder.Call) Call {
	return Call{Times: c.Times, Count: c.Count, Bytes: c.Bytes, Signature: Signature{
		Op: c.Kind.String(), DType: nameOf(c.DType), Reduce: nameOf(c.Reduce),
		InPlace: c.Form&recorder.InPlace != 0, Training: c.Form&recorder.Training != 0, Enqueued: c.Form&recorder.Enqueued != 0,
	}}
}

// nameOf returns "" for the zero value.
func nameOf[T interface {
	hal.DType | hal.ReduceOp
	String() string
}](v T) string {
	if v == 0 {
		return ""
	}
	return v.String()
}

// Operation returns the largest of the operations, with made-up buffers that overlap if theirs did.
func (c *Call) Operation() hal.Op {
	op := (&Entry{Op: c.Op, DType: c.DType, Reduce: c.Reduce, Count: c.Count}).Operation()
	if op.Src = (hal.Mem{Addr: 1, Size: c.Bytes}); c.InPlace {
		op.Dst = op.Src
	}
	return op
}

// maxCount is far above any memory, and keeps the bytes of a call on MaxRanks ranks within 63 bits.
const maxCount = 1 << 39

// Valid reports whether c has the fields that its kind needs, and no others. A rank with no data may have no type.
func (c *Call) Valid() bool {
	op := c.Operation()
	return op.Kind != 0 && c.Op != split && op.Kind.Reduces() == (op.Reduce != 0) && (op.Reduce != 0 || c.Reduce == "") &&
		(op.DType != 0 && op.Kind != hal.Barrier || c.DType == "" && (op.Kind == hal.Barrier || op.Kind == hal.AllToAllV || op.Kind == hal.AllToAllVC)) &&
		min(c.Count, c.Bytes) >= 0 && int64(c.Count) <= maxCount
}
