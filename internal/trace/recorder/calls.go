package recorder

import (
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Form is a set of the circumstances that a product's verdict on a call depends on.
type Form uint8

// The circumstances.
const (
	InPlace  Form = 1 << iota
	Training      // made through Comm.ForTraining
	Enqueued      // made by Comm.Enqueue
)

// Call sums up the operations that differ only in size.
type Call struct {
	Signature
	Times uint64
	Count int // the largest hal.Op.Count
	Bytes int // the largest buffer
}

// Signature is what the operations of a Call share.
type Signature struct {
	Kind   hal.Kind
	DType  hal.DType
	Reduce hal.ReduceOp
	Form   Form
}

// calls are the distinct calls so far. There are a few thousand signatures, of which a program has a handful.
type calls struct {
	all    []Call
	recent [64]uint16 // by a hash of a signature, where in all it probably is
}

// Note adds ops, which are meant for the backend, to the distinct calls. It allocates only for a new one.
func (c *calls) Note(ops []hal.Op, form Form) {
	for i := range ops {
		op := &ops[i]
		if call.Empty(op) {
			continue
		}
		s := Signature{op.Kind, op.DType, op.Reduce, form}
		if call.InPlace(op) {
			s.Form |= InPlace
		}
		at := &c.recent[(uint32(s.Kind)|uint32(s.DType)<<8|uint32(s.Reduce)<<16|uint32(s.Form)<<24)*0x9e3779b1>>26]
		if int(*at) >= len(c.all) || c.all[*at].Signature != s {
			*at = uint16(c.find(s))
		}
		found := &c.all[*at]
		found.Times++
		found.Count, found.Bytes = max(found.Count, op.Count), max(found.Bytes, op.Dst.Size, op.Src.Size)
	}
}

func (c *calls) find(s Signature) int {
	i := slices.IndexFunc(c.all, func(known Call) bool { return known.Signature == s })
	if i < 0 {
		i, c.all = len(c.all), append(c.all, Call{Signature: s})
	}
	return i
}

// Calls returns the distinct calls, in order of first appearance. The next Note may change them.
func (c *calls) Calls() []Call { return c.all }
