package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/kernel"
)

// pushAllReduce has each worker goroutine reduce its share of the vector, and write the result to every rank.
// Processes must not do this: a failed call waits until no goroutine is using its buffers, but it cannot wait
// for a process, which may be frozen.
func (l *lockstep) pushAllReduce(ctx context.Context, op *hal.Op, sig *signature) error {
	const chunk = 16 << 10 // stays in the first-level cache until it has been copied
	e, size := l.e, op.Src.Size
	target, _ := e.host.publish(op.Dst) // first on every rank, so that its Ref is the same
	if _, err := l.open(ctx, op, sig, false); err != nil {
		return err
	}

	_, share := l.shares(size)
	first, end := min(e.rank*share, size), min((e.rank+1)*share, size)
	if first < end {
		defer l.forget()
	}
	for from := first; from < end; from += readChunk {
		if err := l.read(ctx, op, from == first); err != nil {
			return err
		}
		for at, stop := from, min(from+readChunk, end); at < stop; at += chunk {
			l.push(op, target, at, min(at+chunk, stop))
		}
		if err := e.host.endRead(ctx); err != nil {
			return err
		}
	}
	if err := l.sync(ctx); err != nil {
		return err
	}
	e.host.unpublish()
	return nil
}

// push finishes bytes [from, to) on all ranks.
func (l *lockstep) push(op *hal.Op, target shm.Ref, from, to int) {
	e, inputs := l.e, l.e.parts.inputs
	for r, source := range l.sources {
		inputs[r] = source[from:to]
	}
	result := op.Dst.Bytes()[from:to]
	stream := l.streams(op)
	if stream && e.size == 2 { // folding again from the cache is cheap, and memory is then read and written at once
		theirs, _ := e.host.view(1-e.rank, target)
		kernel.ReduceStream(op.DType, op.Reduce, result, inputs, 2)
		kernel.ReduceStream(op.DType, op.Reduce, theirs[from:to], inputs, 2) // last, as it may be an input
		return
	}
	kernel.Reduce(op.DType, op.Reduce, result, inputs, e.size)
	for r := range inputs {
		dst, _ := e.host.view(r, target) // cannot fail between goroutines
		move(dst[from:to], result, stream)
	}
}
