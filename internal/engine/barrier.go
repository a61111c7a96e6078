package engine

import (
	"context"
	"sync/atomic"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// barrierFrom is the least number of ranks that step through a central barrier, if they take turns for the cores.
const barrierFrom = 5

// centralBarrier makes a step cost each rank the same however many there are. Ranks count themselves in, and the last to
// arrive does once what each would otherwise do: it reads all the headers, and folds a short reduction.
// What it leaves here stays until all have arrived again.
type centralBarrier struct {
	arrived atomic.Uint32
	_       [line - 4]byte
	opened  atomic.Uint32 // the latest step that all ranks have reached
	agreed  bool          // in a first step, the signatures match
	views   views
	_       [line - 8]byte
	result  [refFrom]byte
}

// pass takes a step through the central barrier. op is set in a first step.
func (l *lockstep) pass(ctx context.Context, op *hal.Op) error {
	l.step++
	if int(l.barrier.arrived.Add(1)) < l.e.size {
		return l.e.waiter.until(ctx, &l.barrier.opened, l.step, anyone)
	}
	if op != nil {
		l.compareAll(op)
	}
	l.barrier.arrived.Store(0)
	l.barrier.opened.Store(l.step)
	for r := range l.e.host.notifiers {
		l.e.host.notifiers[r].wake()
	}
	return nil
}

// compareAll is the last rank's work in a first step.
func (l *lockstep) compareAll(op *hal.Op) {
	g, slots := l.barrier, l.current()
	known := slots[0].header.sig
	g.agreed, g.views = true, views{}
	for _, s := range slots {
		g.agreed = g.agreed && known.matches(&s.header.sig)
		known.dtype = max(known.dtype, s.header.sig.dtype) // a rank may have given no type
		g.views.add(s.header.sig.view)
	}
	if size := op.Src.Size; g.agreed && (op.Kind == hal.AllReduce || op.Kind == hal.Reduce) && 0 < size && size < refFrom {
		inputs := l.e.host.inputs
		for r := range slots {
			inputs[r] = slots[r].copyOf(size)
		}
		kernel.Reduce(op.DType, op.Reduce, g.result[:size], inputs, len(slots))
	}
}

// enter takes a first step through the central barrier, and returns nil if all ranks have given the same signature.
func (l *lockstep) enter(ctx context.Context, op *hal.Op, sig *signature) error {
	if err := l.pass(ctx, op); err != nil || l.barrier.agreed {
		return err
	}
	for r, s := range l.current() {
		if !sig.matches(&s.header.sig) {
			return mismatch(r, sig, &s.header.sig)
		}
	}
	<-ctx.Done() // this rank gave no type, and will hear from those whose types differ
	return ctx.Err()
}

// shortAtBarrier is short for ranks that have a central barrier.
func (l *lockstep) shortAtBarrier(ctx context.Context, op *hal.Op, sig *signature) error {
	if err := l.enter(ctx, op, sig); err != nil {
		return err
	}
	switch dst := op.Dst.Bytes(); op.Kind {
	case hal.AllReduce, hal.Reduce: // only a root has a dst
		copy(dst, l.barrier.result[:])
	case hal.Broadcast:
		if op.Peer != l.e.rank {
			copy(dst, l.current()[op.Peer].copyOf(len(dst)))
		}
	case hal.Barrier:
	default:
		l.makeTables()
		return l.collect(op, sig)
	}
	return nil
}
