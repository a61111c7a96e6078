package ddp

import (
	"context"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/kernel"
)

// hostSum sums a type that the product can only move, such as float64 on Ascend. Each rank receives its part of every
// rank's vector, adds those up and passes the result round, so the traffic is that of a ring.
type hostSum struct {
	memory      []byte
	parts       [][]byte
	counts, own []int
}

// hostWindow bounds hostSum's memory, in bytes.
const hostWindow = 4 << 20

func (h *hostSum) allReduce(ctx context.Context, c *ccl.Comm, vector ccl.Buffer) error {
	size, t := c.Size(), vector.DType()
	if h.memory == nil {
		h.memory = alignedBytes(hostWindow + 8*size)
		h.parts, h.counts, h.own = make([][]byte, size), make([]int, size), make([]int, size)
	}
	for at := 0; at < vector.Len(); at += hostWindow / t.Size() {
		window := vector.Sub(at, min(at+hostWindow/t.Size(), vector.Len()))
		for r := range size {
			from, to := share(window.Len(), r, size)
			h.counts[r] = to - from
		}
		width := h.counts[c.Rank()] * t.Size()
		for r := range size {
			h.own[r], h.parts[r] = h.counts[c.Rank()], h.memory[r*width:][:width]
		}
		if err := c.AllToAllV(ctx, ccl.SliceAs(h.memory[:size*width], t), window, h.own, h.counts); err != nil {
			return err
		}
		kernel.Reduce(t, ccl.Sum, h.parts[0], h.parts, size)
		if err := c.AllGatherV(ctx, window, ccl.SliceAs(h.parts[0], t), h.counts); err != nil {
			return err
		}
	}
	return nil
}

// share returns rank's part of n things. Parts differ by at most one, and the first ranks get the larger.
func share(n, rank, size int) (from, to int) {
	each, extra := n/size, n%size
	return rank*each + min(rank, extra), (rank+1)*each + min(rank+1, extra)
}
