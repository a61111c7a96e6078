package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// Two ranks need no schedule: each sends the other's part behind its signature. In an all-reduce that is as many bytes
// as any schedule sends, in one trip.

// pairPiece is how much is read before it is folded, so that it is still in the core's cache.
const pairPiece = 256 << 10

// pairFold is a reduction between two ranks, within one slab. Its offsets count from the start of the parts.
type pairFold struct {
	op               *hal.Op
	sendEnd, recvEnd int
	asked, folded    int
	kept             int    // where scratch begins
	scratch          []byte // has room for the slab, though only its first piece is used while folding keeps up
}

func (e *Engine) runPair(ctx context.Context, op *hal.Op) error {
	e.describe(op)
	defer e.parts.forget()
	p, peer := &e.parts, 1-e.rank
	if op.Kind.Reduces() {
		return e.reducePair(ctx, op, p.sends[peer], len(p.recvs[peer]))
	}
	if err := e.round(ctx, 1, p.sends[peer], p.recvs[peer]); err != nil {
		return err
	}
	p.inputs[e.rank] = p.sends[e.rank]
	p.deliver(op, 0)
	return nil
}

// reducePair sends out, and folds the size bytes that the peer sends.
func (e *Engine) reducePair(ctx context.Context, op *hal.Op, out []byte, size int) error {
	const slab = schedule.SlabBytes
	f := &e.network.pair
	*f = pairFold{op: op, scratch: grow(&e.network.gathered, min(size, slab))}
	defer func() { f.op = nil }()
	e.beginRound(1, nil, nil)
	for from := 0; from == 0 || from < max(len(out), size); from += slab {
		f.sendEnd, f.recvEnd = min(from+slab, len(out)), min(from+slab, size)
		e.link(1 - e.rank).out.push(window(out, from, slab))
		if err := e.progress(ctx, (*Engine).foldPieces); err != nil {
			return err
		}
	}
	return nil
}

// foldPieces is the reader of reducePair. A result may replace the source, so it waits until that has been sent.
// Reading goes on meanwhile, or two ranks with full sockets would wait for each other.
func (e *Engine) foldPieces(ctx context.Context, l *link) error {
	if err := e.readSignature(ctx, l); err != nil {
		return err
	}
	f, p := &e.network.pair, &e.parts
	for f.folded < f.asked {
		n := min(pairPiece, f.asked-f.folded)
		if !l.out.empty() && f.folded+n > f.sendEnd-len(l.out.back()) {
			break
		}
		p.inputs[l.peer], p.inputs[e.rank] = f.scratch[f.folded-f.kept:][:n], p.sends[e.rank][f.folded:][:n]
		p.deliver(f.op, f.folded)
		f.folded += n
	}
	if f.folded == f.asked {
		f.kept = f.asked
	}
	n := min(pairPiece, f.recvEnd-f.asked)
	l.in.push(f.scratch[f.asked-f.kept:][:n])
	f.asked += n
	return nil
}
