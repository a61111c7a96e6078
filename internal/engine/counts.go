package engine

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

// countExchange is what the ranks of an uneven all-to-all tell each other before any data moves.
type countExchange struct {
	offers, offered []offer // to and from each rank
	poll            poll
	op              hal.Op
}

// poll is combined over the ranks by taking the largest of each field.
type poll struct {
	longest int64 // the bytes of the largest part between two ranks
	against int64 // 1 if a rank votes no

	hash, inverse int64 // of the rest of a batch; they are still complements only if all ranks gave the same
}

// offer describes the part of a rank's source that is meant for one peer, in elements.
type offer struct{ count, start int64 }

func memOf[T offer | poll](first *T, n int) hal.Mem {
	return hal.Mem{Ptr: unsafe.Pointer(first), Size: n * int(unsafe.Sizeof(*first))}
}

func isUneven(k hal.Kind) bool { return k == hal.AllToAllV || k == hal.AllToAllVC }

// exchangeCounts fills e.counts. It returns nil only if every rank expects exactly what it will be sent.
func (e *Engine) exchangeCounts(ctx context.Context, op *hal.Op, sig *signature, mine poll) error {
	x := &e.counts
	if x.offers == nil {
		x.offers, x.offered = make([]offer, e.size), make([]offer, e.size)
	}
	var start int64
	for r, count := range op.SrcCounts {
		x.offers[r] = offer{int64(count), start}
		start += int64(count)
	}
	x.op = hal.Op{Kind: hal.AllToAll, DType: hal.Int64, Count: 2, Dst: memOf(&x.offered[0], e.size), Src: memOf(&x.offers[0], e.size)}
	if err := e.run(ctx, &x.op, sig); err != nil {
		return err
	}
	for r, count := range op.DstCounts {
		if x.offered[r].count != int64(count) {
			m := mismatch(r, sig, sig)
			m.Detail = fmt.Sprintf("rank %d sends %d elements to rank %d, which expects %d", r, x.offered[r].count, e.rank, count)
			return m
		}
	}
	return e.poll(ctx, sig, op, mine)
}

// poll fills e.counts.poll.
func (e *Engine) poll(ctx context.Context, sig *signature, op *hal.Op, mine poll) error {
	x := &e.counts
	x.poll = mine
	for _, count := range op.SrcCounts {
		x.poll.longest = max(x.poll.longest, int64(count*op.DType.Size()))
	}
	x.op = hal.Op{Kind: hal.AllReduce, DType: hal.Int64, Reduce: hal.Max, Count: 4, Dst: memOf(&x.poll, 1), Src: memOf(&x.poll, 1)}
	return e.run(ctx, &x.op, sig)
}
