package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
)

// chunkSize returns how much of a part of size bytes moves in one step, when a slot is cut into cells.
// A part takes a few steps even if it would fit, so that writing and reading overlap.
func (l *lockstep) chunkSize(size, cells int) int {
	const least = 16 << 10
	chunk := len(l.next().data) / cells
	if !l.e.waiter.oversubscribed {
		chunk = min(chunk, max(least, size/4))
	}
	return chunk &^ (line - 1)
}

// cell returns the part of a slot that its owner fills for reader, one of the first readers ranks.
// If the owner is one of them, cell 0 is its own.
func (s *slot) cell(owner, reader, readers, chunk int) []byte {
	i := reader
	if owner < readers {
		if i -= owner; i < 0 {
			i += readers
		}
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
					copy(out.cell(e.rank, r, cells, chunk), window(send, from, chunk))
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
				data = s.cell(r, e.rank, cells, chunk)
			}
			p.inputs[r] = data[:len(window(p.recvs[r], from, chunk))]
		}
		p.inputs[e.rank] = window(p.sends[e.rank], from, chunk)
		p.deliver(op, from)
	}
	return nil
}
