package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// shares divides the fold of an all-reduce of size bytes among the first ranks, the workers. Those are all ranks,
// unless they take turns for the cores: many small shares then only cost more than a few large ones.
func (l *lockstep) shares(size int) (workers, share int) {
	const least = 8 << 10
	workers = l.e.size
	if l.barrier != nil {
		workers = min(workers, max(1, size/least))
	}
	return workers, (size + workers*line - 1) / (workers * line) * line
}

// streams reports whether an all-reduce writes its result past the cache. In place, its lines are there already.
// Ranks that take turns for the cores also take turns for the cache.
func (l *lockstep) streams(op *hal.Op) bool {
	size := op.Dst.Size
	if l.barrier != nil {
		size *= l.e.waiter.perCore
	}
	return size >= streamFrom && op.Dst.Ptr != op.Src.Ptr
}

// allReduce has each worker reduce its share of every stripe of the vector and pass the result on, so that it
// reads each input once. One step carries the inputs of a stripe, where they need staging, and the results
// of the stripe before: a slot has a cell of input for each other worker, and its owner's own cell is its result.
func (l *lockstep) allReduce(ctx context.Context, op *hal.Op, v views) error {
	me, dst, src := l.e.rank, op.Dst.Bytes(), op.Src.Bytes()
	stream := l.streams(op)
	workers, share := l.shares(len(src))
	if me < workers {
		defer l.forget()
	}
	cells := 1
	if v.missing {
		cells = workers
	}
	chunk := min(share, l.chunkSize(len(src), cells))
	stripe := chunk * workers

	// step puts the other workers' shares of a stripe in the next slot, where they need staging, and takes a step.
	step := func(from int) error {
		for r := range workers {
			if v.missing && r != me {
				copy(l.next().cell(me, r, workers, chunk), window(src, from+r*chunk, chunk))
			}
		}
		return l.sync(ctx)
	}
	if v.missing {
		if err := step(0); err != nil {
			return err
		}
	}
	for from := 0; from < len(src); from += stripe {
		if err := l.read(ctx, op, from == 0 && !v.missing && me < workers); err != nil {
			return err
		}
		if mine := from + me*chunk; me < workers && mine < len(src) {
			move(window(dst, mine, chunk), l.foldShare(op, v, mine, workers, chunk), stream)
		}
		if err := l.e.host.endRead(ctx); err != nil {
			return err
		}
		if err := step(from + stripe); err != nil {
			return err
		}
		for r, s := range l.current()[:workers] {
			if to := window(dst, from+r*chunk, chunk); r != me && len(to) > 0 {
				move(to, s.data[:len(to)], stream)
			}
		}
	}
	return nil
}

// foldShare reduces the chunk that begins at from into the next slot, and returns it.
func (l *lockstep) foldShare(op *hal.Op, v views, from, workers, chunk int) []byte {
	me, inputs, own := l.e.rank, l.e.parts.inputs, window(op.Src.Bytes(), from, chunk)
	for r, s := range l.current() {
		if v.missing {
			inputs[r] = s.cell(r, me, workers, chunk)[:len(own)]
		} else {
			inputs[r] = window(l.sources[r], from, len(own))
		}
	}
	inputs[me] = own
	result := l.next().data[:len(own)]
	kernel.Reduce(op.DType, op.Reduce, result, inputs, len(inputs))
	return result
}

// isPair reports whether there are two ranks, and moving op's data costs more than folding it.
func (l *lockstep) isPair(op *hal.Op) bool {
	return l.e.size == 2 && (op.Src.Size >= streamFrom || op.DType == hal.Float32 || op.DType == hal.Float64 || op.DType == hal.Int32)
}

// pairAllReduce has each of two ranks stage all of its source and reduce everything, which costs no more traffic
// than sharing the work. One loop then reads the next chunk while it writes this one, as a plain copy does.
func (l *lockstep) pairAllReduce(ctx context.Context, op *hal.Op) error {
	dst, src := op.Dst.Bytes(), op.Src.Bytes()
	chunk := min(l.chunkSize(len(src), 1), 64<<10)
	stream := l.streams(op)
	copy(l.next().data, window(src, 0, chunk))
	for from := 0; from < len(src); from += chunk {
		if err := l.sync(ctx); err != nil {
			return err
		}
		own, ahead := window(src, from, chunk), window(src, from+chunk, chunk)
		theirs := l.current()[1-l.e.rank].data[:len(own)] // two operands give the same bits in either order
		kernel.ReduceAndCopy(op.DType, op.Reduce, dst[from:from+len(own)], own, theirs, 2, l.next().data, ahead, stream)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
