package call

import "github.com/ccl/ccl/hal"

// Partial is the form in which the partial results of a reduction travel, so that none overflows or is rounded where
// the final result is not. Package kernel converts to it and from it.
type Partial struct {
	Type  hal.DType
	Lanes int          // elements of Type for each of the call's
	Op    hal.ReduceOp // that combines partial results; an Avg is divided once, at the end
	// Widening is the factor by which the data grows. At 1, Type is the call's own.
	Widening int
}

// PartialOf returns the form for a reduction of t. Sums and products of 8- and 16-bit floats are float32. An Avg of
// integers has an int32 for each 16 bits, since int32 is the widest integer that every library can sum.
func PartialOf(t hal.DType, op hal.ReduceOp) Partial {
	p := Partial{Type: t, Lanes: 1, Op: op, Widening: 1}
	if op == hal.Avg {
		p.Op = hal.Sum
	}
	switch {
	case t.IsFloat() && t.Size() < 4 && (p.Op == hal.Sum || p.Op == hal.Prod):
		p.Type, p.Widening = hal.Float32, 4/t.Size()
	case IntegerAvg(t, op):
		p.Type, p.Lanes = hal.Int32, (t.Size()+1)/2
		p.Widening = p.Size() / t.Size()
	}
	return p
}

// Size returns the bytes that stand for one element of the call.
func (p Partial) Size() int { return p.Lanes * p.Type.Size() }

// IntegerAvg reports whether op on t is an Avg of integers.
func IntegerAvg(t hal.DType, op hal.ReduceOp) bool {
	return op == hal.Avg && t.Size() > 0 && !t.IsFloat()
}
