package lower

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/rules/route"
)

// runInRounds stages a long call a piece of every part at a time, so that scratch is bounded and copies overlap
// communication. Device buffers would need repacking for that, so it is done only when all ranks have Go memory.
// It reports whether it has started op.
func (r *Runner) runInRounds(op hal.Op, use Use) bool {
	if !r.cut || contiguous(op.Kind) || op.Kind == hal.Barrier || call.Empty(&op) {
		return false
	}
	op = r.onWire(op)
	width, parts := op.DType.Size(), r.size
	if op.Kind.PointToPoint() {
		parts = 1
	}
	longest, step := call.LongestPart(&op), max(1, r.limits.piece/parts/width)
	if op.Kind == hal.AllToAllV {
		longest = use.Longest / width
	}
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

	parts := r.runsOf(op)
	srcSize, dstSize := 0, 0
	for i := range parts {
		p := &parts[i]
		p.Src, p.Dst = call.Clip(p.Src, from*width, (from+step)*width), call.Clip(p.Dst, from*width, (from+step)*width)
		srcSize, dstSize = srcSize+p.Src.Size, dstSize+p.Dst.Size
	}
	s, free := &r.staging, r.reserve(padded(srcSize)+padded(dstSize))
	round.Src, round.Dst = take(&free, srcSize), take(&free, dstSize)
	src, dst := 0, 0
	for _, p := range parts {
		r.transfer(round.Src.Slice(src, src+p.Src.Size), p.Src)
		if p.Dst.Size > 0 {
			s.fetchLater(p.Dst, round.Dst.Slice(dst, dst+p.Dst.Size))
		}
		src, dst = src+p.Src.Size, dst+p.Dst.Size
	}
	s.resident = append(s.resident[:0], round)
	r.start(s.resident)
	r.flush() // gives the library the counts, and makes each round of a message a batch at both its ends
	r.ints = r.ints[:used]
}
