package lower

import (
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// contiguous reports whether any run of a collective's elements is a call of the same kind.
func contiguous(k hal.Kind) bool { return k == hal.AllReduce || k == hal.Reduce || k == hal.Broadcast }

// vectorBytes is the size by which op is judged: its whole vector, where all ranks know that.
func vectorBytes(op *hal.Op, ranks int) int {
	switch op.Kind {
	case hal.AllGather, hal.ReduceScatter, hal.Gather, hal.Scatter, hal.AllToAll:
		return ranks * op.Count * op.DType.Size()
	case hal.AllToAllV, hal.AllToAllVC:
		return 0
	default:
		return op.Count * op.DType.Size()
	}
}

// hasIdleRank reports whether some rank neither sends nor receives under an AllToAllVC's matrix.
func hasIdleRank(matrix []int, n int) bool {
	for rank := range n {
		idle := true
		for peer := 0; peer < n && idle; peer++ {
			idle = matrix[rank*n+peer] == 0 && matrix[peer*n+rank] == 0
		}
		if idle {
			return true
		}
	}
	return false
}

func describe(op *hal.Op) string {
	text := op.Kind.String()
	if op.DType != 0 {
		text += " of " + op.DType.String()
	}
	if op.Reduce != 0 {
		text += " with " + op.Reduce.String()
	}
	return text
}

// list returns n ints, with any contents, that last until the end of the current call.
func (r *Runner) list(n int) []int {
	used := len(r.ints)
	r.ints = slices.Grow(r.ints, n)[:used+n]
	return r.ints[used : used+n : used+n]
}

func (r *Runner) repeat(count int) []int {
	counts := r.list(r.size)
	for i := range counts {
		counts[i] = count
	}
	return counts
}

// convert restates op, which only moves data, in a type whose size divides that of its own.
func (r *Runner) convert(op hal.Op, t hal.DType) hal.Op {
	factor := op.DType.Size() / t.Size()
	op.DType = t
	if factor > 1 {
		op.Count *= factor
		op.DstCounts, op.SrcCounts = r.scale(op.DstCounts, factor), r.scale(op.SrcCounts, factor)
		op.Matrix = r.scale(op.Matrix, factor)
	}
	return op
}

func (r *Runner) scale(counts []int, factor int) []int {
	if counts == nil {
		return nil
	}
	scaled := r.list(len(counts))
	for i, c := range counts {
		scaled[i] = c * factor
	}
	return scaled
}

// partsOf returns what this rank exchanges with each in op. The next call overwrites the result.
func (r *Runner) partsOf(op *hal.Op) []call.Part {
	r.parts = slices.Grow(r.parts[:0], r.size)[:r.size]
	call.Parts(r.parts, op, r.rank)
	return r.parts
}

// runsOf is partsOf, but gives a buffer that is not divided among the ranks only once.
func (r *Runner) runsOf(op *hal.Op) []call.Part {
	if contiguous(op.Kind) || op.Kind.PointToPoint() {
		r.parts = append(r.parts[:0], call.Part{Src: op.Src, Dst: op.Dst})
		return r.parts
	}
	parts := r.partsOf(op)
	for peer := range parts {
		if op.Kind.Reduces() && peer > 0 {
			parts[peer].Dst = hal.Mem{}
		}
		if (op.Kind == hal.AllGather || op.Kind == hal.AllGatherV) && peer > 0 {
			parts[peer].Src = hal.Mem{}
		}
	}
	return parts
}
