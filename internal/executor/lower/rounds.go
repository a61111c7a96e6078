package lower

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/route"
)

// runInRounds stages a long call a piece of every part at a time, so that scratch is bounded and copies overlap
// communication. Device buffers would need repacking for that, so it is done only when all ranks have Go memory.
// It reports whether it has started op.
func (r *Runner) runInRounds(op hal.Op, use Use) bool {
	if !use.AllStaged || contiguous(op.Kind) || op.Kind == hal.Barrier || empty(&op) {
		return false
	}
	op = r.onWire(op)
	width, parts := op.DType.Size(), r.size
	if op.Kind.PointToPoint() {
		parts = 1
	}
	longest, step := longestPart(&op, use), max(1, r.limits.piece/parts/width)
	if longest <= step {
		return false
	}
	if way := r.routeOf(&op); way == nil || way.Waits || way.Method == route.Divide || way.Method == route.OnHost {
		return false
	}
	for from := 0; from < longest && r.err == nil; from += step {
		r.stageRound(&op, from, step)
	}
	return true
}

// longestPart returns the most elements that go from one rank to another.
func longestPart(op *hal.Op, use Use) (longest int) {
	var counts []int
	switch op.Kind {
	case hal.AllToAllV, hal.AllToAllVC:
		longest = use.Longest / op.DType.Size()
	case hal.AllGatherV:
		counts = op.DstCounts
	case hal.ReduceScatterV:
		counts = op.SrcCounts
	default:
		longest = op.Count
	}
	for _, count := range counts {
		longest = max(longest, count)
	}
	return longest
}

// stageRound starts the call made of elements [from, from+step) of each of op's parts.
func (r *Runner) stageRound(op *hal.Op, from, step int) {
	used := len(r.ints)
	within := func(count int) int { return min(max(count-from, 0), step) }
	clipAll := func(counts []int) (clipped []int, sum int) {
		if counts == nil {
			return nil, 0
		}
		clipped = r.list(len(counts))
		for i, count := range counts {
			clipped[i] = within(count)
			sum += clipped[i]
		}
		return clipped, sum
	}
	round, width := *op, op.DType.Size()
	var dstSum, srcSum, matrixSum int
	round.DstCounts, dstSum = clipAll(op.DstCounts)
	round.SrcCounts, srcSum = clipAll(op.SrcCounts)
	round.Matrix, matrixSum = clipAll(op.Matrix)
	switch op.Kind {
	case hal.AllGatherV, hal.ReduceScatterV:
		round.Count = dstSum + srcSum
	case hal.AllToAllV, hal.AllToAllVC:
		round.Count = matrixSum
	default:
		round.Count = within(op.Count)
	}

	// pieces calls visit with this round's piece of each part of m, and returns their total size.
	pieces := func(m hal.Mem, counts []int, visit func(piece hal.Mem, at int)) (total int) {
		for i, start := 0, 0; start < m.Size; i++ {
			size := min(op.Count*width, m.Size)
			if counts != nil {
				size = counts[i] * width
			}
			if piece := clip(m.Slice(start, start+size), from*width, (from+step)*width); piece.Size > 0 {
				visit(piece, total)
				total += piece.Size
			}
			start += size
		}
		return total
	}
	measure := func(hal.Mem, int) {}
	srcSize, dstSize := pieces(op.Src, op.SrcCounts, measure), pieces(op.Dst, op.DstCounts, measure)
	f := r.board(padded(srcSize) + padded(dstSize))
	round.Src, round.Dst = f.take(srcSize), f.take(dstSize)
	pieces(op.Src, op.SrcCounts, func(piece hal.Mem, at int) { r.transfer(round.Src.Slice(at, at+piece.Size), piece) })
	pieces(op.Dst, op.DstCounts, func(piece hal.Mem, at int) {
		f.results = append(f.results, transfer{piece, round.Dst.Slice(at, at+piece.Size)})
	})
	r.staging.resident = append(r.staging.resident[:0], round)
	r.launch(f)
	r.ints = r.ints[:used] // the library has been given the counts
}
