package engine

import (
	"context"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// isShort reports whether every rank copies a source of one size, and computes its result from those copies.
func (l *lockstep) isShort(op *hal.Op) bool {
	switch op.Kind {
	case hal.AllReduce:
		return op.Src.Size < refFrom && (l.barrier != nil || l.alone(op))
	case hal.Reduce:
		return op.Src.Size < refFrom && l.barrier != nil
	case hal.AllGather, hal.ReduceScatter, hal.AllToAll, hal.Broadcast, hal.Barrier:
		return op.Src.Size < refFrom
	}
	return false
}

// short is the quick form of run for such a call: one step, and no view to look at.
func (l *lockstep) short(ctx context.Context, op *hal.Op, sig *signature) error {
	src, mine := op.Src.Bytes(), l.next()
	kernel.Claim(unsafe.Pointer(mine.header)) // an early peer has taken the line to poll it, and a load would fetch it only to read
	if op.Kind != hal.Broadcast || op.Peer == l.e.rank {
		copy(mine.copyOf(len(src)), src)
	}
	mine.header.sig = *sig
	if l.barrier != nil {
		return l.shortAtBarrier(ctx, op, sig)
	}
	if err := l.sync(ctx); err != nil {
		return err
	}
	return l.collect(op, sig)
}

// collect compares the headers of a short call, and computes its result.
func (l *lockstep) collect(op *hal.Op, sig *signature) error {
	me, dst, src := l.e.rank, op.Dst.Bytes(), op.Src.Bytes()
	from, part := 0, len(src) // what this rank takes of each source
	if op.Kind == hal.ReduceScatter || op.Kind == hal.AllToAll {
		part = op.Count * op.DType.Size()
		from = me * part
	}
	slots, parts := l.current(), l.sources
	for r := range slots {
		if r == me { // its own slot may be in another core's cache by now
			continue
		}
		if theirs := &slots[r].header.sig; *theirs != *sig && !sig.matches(theirs) {
			return mismatch(r, sig, theirs)
		}
		parts[r] = slots[r].copyOf(len(src))[from : from+part]
	}
	if part == 0 {
		return nil
	}

	parts[me] = src[from : from+part]
	switch op.Kind {
	case hal.AllReduce, hal.ReduceScatter:
		kernel.Reduce(op.DType, op.Reduce, dst, parts, len(parts))
	case hal.Broadcast:
		move(dst, parts[op.Peer], false)
	default:
		for r := range parts {
			copy(dst[r*part:], parts[r])
		}
	}
	parts[me] = nil
	return nil
}

// copyOf returns where a copied source of n bytes is.
func (s *slot) copyOf(n int) []byte {
	if n <= inlineLimit {
		return s.inline[:n]
	}
	return s.data[:n]
}
