package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// starFrom is the number of ranks from which, when they take turns for the cores, one computes for all.
const starFrom = 9

// isStar reports whether op is short, has one result for all ranks, and is quickest through rank 0.
func (l *lockstep) isStar(op *hal.Op) bool {
	return l.e.size >= starFrom && l.e.waiter.crowded && op.Src.Size < refFrom &&
		(op.Kind == hal.AllReduce || op.Kind == hal.Broadcast || op.Kind == hal.Barrier)
}

// star has only rank 0 look at all the posts, and the others at its next, so that the work of all ranks together
// grows with their number and not with its square. Every rank still posts the first step, so one that disagrees
// and takes some other way sees that.
func (l *lockstep) star(ctx context.Context, op *hal.Op, sig *signature) error {
	e, dst, src, mine := l.e, op.Dst.Bytes(), op.Src.Bytes(), l.next()
	copy(mine.copyOf(len(src)), src)
	mine.post.sig = *sig
	l.step++
	mine.post.step.Store(l.step)
	if e.rank == 0 {
		return l.hub(ctx, op, sig)
	}
	e.host.bells[0].ring(e.rank)
	l.step++
	slots := l.current()
	if err := e.waiter.until(ctx, &slots[0].post.step, l.step, 0); err != nil {
		return err
	}
	copy(dst, slots[0].copyOf(len(dst)))
	slots[e.rank].post.step.Store(l.step) // nobody awaits it, but an old number would come round again
	return nil
}

func (l *lockstep) hub(ctx context.Context, op *hal.Op, sig *signature) error {
	e, size, known := l.e, op.Src.Size, *sig
	for r, s := range l.current() {
		if s.post.step.Load() != l.step {
			if err := e.waiter.until(ctx, &s.post.step, l.step, r); err != nil {
				return err
			}
		}
		if !known.matches(&s.post.sig) {
			return mismatch(r, &known, &s.post.sig)
		}
		known.dtype = max(known.dtype, s.post.sig.dtype) // this rank may have given no type
		l.sources[r] = s.copyOf(size)
	}
	next := l.next()
	result := next.copyOf(size)
	if op.Kind == hal.AllReduce && size > 0 {
		kernel.Reduce(op.DType, op.Reduce, result, l.sources, e.size)
	} else if size > 0 {
		copy(result, l.sources[op.Peer])
	}
	copy(op.Dst.Bytes(), result)
	l.step++
	next.post.step.Store(l.step)
	for r := range e.host.bells {
		e.host.bells[r].ring(0)
	}
	return nil
}
