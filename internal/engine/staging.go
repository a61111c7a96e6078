package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// chunkSize returns how much of a part of size bytes moves in one step, when a slot is cut into cells.
// A part takes a few steps even if it would fit, so that writing and reading overlap.
func (l *lockstep) chunkSize(size, cells int) int {
	const least = 16 << 10
	chunk := len(l.next().data) / cells
	if !l.e.waiter.crowded {
		chunk = min(chunk, max(least, size/4))
	}
	return chunk &^ (line - 1)
}

// cell returns the part of a slot that its owner fills for reader. Cell 0 is the owner's own.
func (l *lockstep) cell(s *slot, owner, reader, chunk int) []byte {
	i := reader - owner
	if i < 0 {
		i += l.e.size
	}
	return s.data[i*chunk:][:chunk]
}

// stage moves every part through the slots: each step has one cell per reader, or one for all.
func (l *lockstep) stage(ctx context.Context, op *hal.Op) error {
	e, p := l.e, &l.e.parts
	cells := 1
	if p.split {
		cells = e.size
	}
	chunk := l.chunkSize(p.longest, cells)
	for from := 0; from < p.longest; from += chunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		out := l.next()
		if p.split {
			for r, send := range p.sends {
				if r != e.rank {
					copy(l.cell(out, e.rank, r, chunk), window(send, from, chunk))
				}
			}
		} else if op.Kind != hal.Reduce && op.Kind != hal.Gather || op.Peer != e.rank {
			copy(out.data, window(p.common, from, chunk))
		}
		if err := l.sync(ctx); err != nil {
			return err
		}
		for r, s := range l.current() {
			data := s.data
			if p.split {
				data = l.cell(&s, r, e.rank, chunk)
			}
			p.inputs[r] = data[:len(window(p.recvs[r], from, chunk))]
		}
		p.inputs[e.rank] = window(p.sends[e.rank], from, chunk)
		p.deliver(op, from)
	}
	return nil
}

// allReduce has each rank reduce its share of every stripe of the vector and pass the result on, so that it
// reads each input once. One step carries the inputs of a stripe, where they need staging, and the results
// of the stripe before: a slot has a cell of input for each other rank, and its owner's own cell is its result.
func (l *lockstep) allReduce(ctx context.Context, op *hal.Op, v views) error {
	e, inputs := l.e, l.e.parts.inputs
	dst, src := op.Dst.Bytes(), op.Src.Bytes()
	stream := len(dst) >= streamFrom && !same(dst, src)
	share := (len(src) + e.size*line - 1) / (e.size * line) * line
	cells := 1
	if v.missing {
		cells = e.size
	}
	chunk := min(share, l.chunkSize(len(src), cells))
	stripe := chunk * e.size

	// stageInputs puts the other ranks' shares of a stripe in the next slot.
	stageInputs := func(from int) {
		for r := range e.size {
			if r != e.rank {
				copy(l.cell(l.next(), e.rank, r, chunk), window(src, from+r*chunk, chunk))
			}
		}
	}
	if v.missing {
		stageInputs(0)
		if err := l.sync(ctx); err != nil {
			return err
		}
	}
	for from := 0; from < len(src); from += stripe {
		mine := from + e.rank*chunk
		own := window(src, mine, chunk)
		if err := l.read(ctx, from == 0 && !v.missing); err != nil {
			return err
		}
		for r, s := range l.current() {
			if v.missing {
				inputs[r] = l.cell(&s, r, e.rank, chunk)[:len(own)]
			} else {
				inputs[r] = window(l.sources[r], mine, len(own))
			}
		}
		inputs[e.rank] = own
		if len(own) > 0 {
			result := l.next().data[:len(own)]
			kernel.Reduce(op.DType, op.Reduce, result, inputs, e.size)
			move(dst[mine:mine+len(own)], result, stream)
		}
		if err := e.host.endRead(ctx); err != nil {
			return err
		}

		if v.missing {
			stageInputs(from + stripe)
		}
		if err := l.sync(ctx); err != nil {
			return err
		}
		for r, s := range l.current() {
			if to := window(dst, from+r*chunk, chunk); r != e.rank && len(to) > 0 {
				move(to, s.data[:len(to)], stream)
			}
		}
	}
	return nil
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
	stream := len(dst) >= streamFrom && !same(dst, src) // in place, its lines are in the cache already
	copy(l.next().data, window(src, 0, chunk))
	for from := 0; from < len(src); from += chunk {
		if err := l.sync(ctx); err != nil {
			return err
		}
		own, ahead := window(src, from, chunk), window(src, from+chunk, chunk)
		theirs := l.current()[1-l.e.rank].data[:len(own)] // two operands give the same bits in either order
		kernel.ReduceBeside(op.DType, op.Reduce, dst[from:from+len(own)], own, theirs, 2, l.next().data, ahead, stream)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
