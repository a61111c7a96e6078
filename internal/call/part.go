package call

import "github.com/ccl/ccl/hal"

// Part is what a rank exchanges with one peer, which may be itself. Either run may be empty.
type Part struct {
	Src hal.Mem // the run of Op.Src that the peer takes
	Dst hal.Mem // the run of Op.Dst that the peer's data goes to, or is reduced into
}

// Parts fills parts, which has an entry for each rank, for the collective op as rank me holds it.
func Parts(parts []Part, op *hal.Op, me int) {
	width, src, dst := op.DType.Size(), 0, 0
	for peer := range parts {
		out, in := Flow(op, me, me, peer)*width, Flow(op, me, peer, me)*width
		parts[peer] = Part{Src: op.Src.Slice(src, src+out), Dst: op.Dst.Slice(dst, dst+in)}
		if SplitsSrc(op.Kind) {
			src += out
		}
		if !op.Kind.Reduces() {
			dst += in
		}
	}
}

// SplitsSrc reports whether each rank takes a different part of a source. Otherwise those that take any take all of it.
func SplitsSrc(k hal.Kind) bool {
	switch k {
	case hal.ReduceScatter, hal.ReduceScatterV, hal.Scatter, hal.AllToAll, hal.AllToAllV, hal.AllToAllVC:
		return true
	default:
		return false
	}
}

// Flow returns the elements that rank from gives to rank to in the collective op, as rank me holds it.
// In an AllToAllV without a Matrix, one of the two must be me.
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

// LongestPart returns the most elements that go from one rank to another in op. All ranks get the same answer,
// except in an AllToAllV without a Matrix, where it covers only this rank's parts.
func LongestPart(op *hal.Op) (longest int) {
	if op.SrcCounts == nil && op.DstCounts == nil {
		return op.Count
	}
	for _, counts := range [...][]int{op.SrcCounts, op.DstCounts, op.Matrix} {
		for _, count := range counts {
			longest = max(longest, count)
		}
	}
	return longest
}
