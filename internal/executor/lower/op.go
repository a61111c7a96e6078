package lower

import (
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// empty reports whether op is known to move nothing on any rank. Such an op may lack a type on some ranks only,
// so it is never judged or issued.
func empty(op *hal.Op) bool {
	return op.Count == 0 && op.Kind != hal.Barrier && op.Kind != hal.AllToAllV
}

// contiguous reports whether any run of a collective's elements is a call of the same kind.
func contiguous(k hal.Kind) bool { return k == hal.AllReduce || k == hal.Reduce || k == hal.Broadcast }

// InPlace reports whether op has the in-place form of its kind. Broadcast, which has no other, does not count.
func InPlace(op *hal.Op) bool {
	return op.Kind != hal.Broadcast && op.Src.Size > 0 && op.Dst.Size > 0 && call.Overlap(op.Dst, op.Src)
}

func same(a, b hal.Mem) bool {
	return a.Ptr == b.Ptr && (a.Ptr != nil || a.Addr == b.Addr) && a.Size == b.Size
}

// clip returns those of the bytes [from, to) that m has.
func clip(m hal.Mem, from, to int) hal.Mem { return m.Slice(min(from, m.Size), min(to, m.Size)) }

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

// Flow returns the elements that rank from gives to rank to in a collective other than Barrier, which rank me holds.
// Unless an AllToAllV has a Matrix, one of the two must be me.
func Flow(op *hal.Op, me, from, to int) int {
	switch op.Kind {
	case hal.Broadcast, hal.Scatter:
		if from != op.Peer {
			return 0
		}
	case hal.Gather, hal.Reduce:
		if to != op.Peer {
			return 0
		}
	case hal.AllGatherV:
		return op.DstCounts[from]
	case hal.ReduceScatterV:
		return op.SrcCounts[to]
	case hal.AllToAllV, hal.AllToAllVC:
		switch {
		case op.Matrix != nil:
			return op.Matrix[from*len(op.SrcCounts)+to]
		case from == me:
			return op.SrcCounts[to]
		default:
			return op.DstCounts[from]
		}
	default:
	}
	return op.Count
}

// flow is Flow in bytes.
func (r *Runner) flow(op *hal.Op, from, to int) int {
	return Flow(op, r.rank, from, to) * op.DType.Size()
}

// replicates reports whether a rank gives the same data to all, rather than a part to each.
func replicates(k hal.Kind) bool {
	return k == hal.Broadcast || k == hal.AllGather || k == hal.AllGatherV
}
