package engine

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/kernel"
)

// lockstep runs collectives among ranks that all share memory.
//
// In a step, each rank fills one of its two slots, writes the step's number in its header, and waits for everyone else's.
// It may then read their slots until its next step. Slots alternate, and a rank that has seen all headers of one
// step knows that nobody still reads the step before, so nothing needs acknowledging.
//
// The first step carries the signature and a view of the source: a copy if it is short, or else a reference
// if others can reach it. Given every view, a rank computes its result alone. Otherwise the data is staged
// through the slots, a chunk per step.
type lockstep struct {
	e       *Engine
	barrier *centralBarrier // nil unless many ranks take turns for the cores
	step    uint32
	slots   [4][]slot  // the host's
	sources [][]byte   // each rank's whole source, in the current operation
	peer    directPeer // the other of two processes

	_ [line]byte // goroutine ranks are neighbours on the heap, so what each call writes has room after it
}

type slot struct {
	header *slotHeader
	inline []byte // the header's; going through the pointer would load its line to check for nil
	data   []byte
}

// slotHeader is one cache line, so that a short call costs one transfer between cores.
type slotHeader struct {
	inline [inlineLimit]byte // the source, or its shm.Ref or shm.Remote
	sig    signature
	step   atomic.Uint32
	direct bool // see direct.go
	_      [3]byte
}

func (p *slotHeader) ref() *shm.Ref { return (*shm.Ref)(unsafe.Pointer(&p.inline)) }

func (p *slotHeader) remote() *shm.Remote { return (*shm.Remote)(unsafe.Pointer(&p.inline)) }

// viewKind says how a rank shows its source.
type viewKind uint8

const (
	viewNone     viewKind = iota // it has to be staged
	viewInline                   // copied into the header
	viewSlot                     // copied into the slot
	viewRef                      // in the caller's buffer
	viewInPlace                  // in the caller's buffer, which an all-reduce is overwriting
	viewFollows                  // right after the message's announcement
	viewArriving                 // the same, and its reader has a Recv for it already
	viewVote                     // nowhere, as the message is only being compared, and its rank votes yes
	viewRemote                   // in the caller's buffer, which the message's reader may have the kernel copy
)

const (
	inlineLimit = 32
	refFrom     = 4 << 10   // from here, a reference and its closing step are cheaper than a copy
	copyLimit   = 8 << 10   // the longest source that is copied whole
	wholeLimit  = 32 << 10  // the most that a rank reads to do all of an all-reduce alone, with three ranks or more
	readChunk   = 256 << 10 // how much of each source is read between looks at the context
	firstStep   = 1<<32 - 64
)

func newLockstep(e *Engine) *lockstep {
	// The count starts just short of wrapping, so that every run exercises that.
	l := &lockstep{e: e, step: firstStep, slots: e.host.slots}
	if e.waiter.oversubscribed && e.size >= barrierFrom {
		l.barrier = &e.host.header.barrier
	} else {
		l.makeTables()
	}
	return l
}

// makeTables readies the tables by rank, which a short call at the central barrier can do without.
func (l *lockstep) makeTables() {
	if l.sources == nil {
		l.sources = make([][]byte, l.e.size, l.e.size+8)
		l.e.parts = newParts(l.e.size)
	}
}

// next returns the slot that this rank fills for its next step.
func (l *lockstep) next() *slot { return &l.slots[(l.step+1)&3][l.e.rank] }

// current returns the ranks' slots of the latest step.
func (l *lockstep) current() []slot { return l.slots[l.step&3] }

// sync takes a step.
func (l *lockstep) sync(ctx context.Context) error {
	if l.barrier != nil {
		return l.pass(ctx, nil)
	}
	e := l.e
	l.step++
	slots := l.current()
	slots[e.rank].header.step.Store(l.step)
	for notifiers, r := e.host.notifiers, 0; r < len(notifiers); r++ {
		if notifiers[r].awaits.Load() != 0 {
			notifiers[r].notify(e.rank)
		}
	}
	for r := range slots {
		if r == e.rank {
			continue
		}
		if step := &slots[r].header.step; step.Load() != l.step {
			if err := e.waiter.until(ctx, step, l.step, uint32(r)+1); err != nil {
				return err
			}
		}
	}
	kernel.Claim(unsafe.Pointer(l.next().header)) // everyone has finished with it, and it arrives while this rank works
	return nil
}

// views sums up the first step.
type views struct{ missing, borrowed, inPlace bool }

func (v *views) add(view viewKind) {
	v.missing = v.missing || view == viewNone
	v.borrowed = v.borrowed || view == viewRef || view == viewInPlace
	v.inPlace = v.inPlace || view == viewInPlace
}

func (l *lockstep) run(ctx context.Context, op *hal.Op, sig *signature) error {
	if l.isShort(op) {
		return l.short(ctx, op, sig)
	}
	l.makeTables()
	if op.Kind == hal.AllReduce && l.e.host.process != nil && l.e.size > 1 && op.Src.Size > copyLimit {
		return l.pushAllReduce(ctx, op, sig)
	}
	c := l.chooserFor(op)
	v, err := l.open(ctx, op, sig, l.wantsDirect(op, c))
	if err != nil {
		return err
	}
	if c != nil && v.missing {
		err = l.finishTimed(ctx, op, v, c)
	} else {
		err = l.finish(ctx, op, v)
	}
	if err == nil {
		l.e.host.unpublish()
	}
	return err
}

// finish takes the steps after the first.
func (l *lockstep) finish(ctx context.Context, op *hal.Op, v views) error {
	switch {
	case op.Kind == hal.AllReduce && v.missing && l.isPair(op):
		return l.pairAllReduce(ctx, op)
	case op.Kind == hal.AllReduce && (v.missing || v.inPlace || !l.alone(op)):
		return l.allReduce(ctx, op, v)
	}
	return l.moveParts(ctx, op, v)
}

// moveParts has each rank take its part of every source.
func (l *lockstep) moveParts(ctx context.Context, op *hal.Op, v views) error {
	e := l.e
	e.parts.describe(op, e.rank, &e.counts)
	defer l.forget()
	switch {
	case v.missing:
		return l.stage(ctx, op)
	case v.borrowed:
		return l.borrow(ctx, op)
	}
	if err := l.follow(op); err != nil {
		return err
	}
	e.parts.deliverFrom(op, e.rank, l.sources, 0, e.parts.longest)
	return nil
}

// forget drops the references to the ranks' memory.
func (l *lockstep) forget() {
	l.e.parts.forget()
	clear(l.sources)
}

// alone reports whether an all-reduce is quickest if each rank computes all of it.
func (l *lockstep) alone(op *hal.Op) bool {
	n := l.e.size
	return n*op.Src.Size <= wholeLimit || op.Src.Size <= inlineLimit || n <= 2
}

// open takes the first step: it shows this rank's source, and compares signatures.
func (l *lockstep) open(ctx context.Context, op *hal.Op, sig *signature, direct bool) (v views, err error) {
	e, mine := l.e, l.next()
	src := op.Src.Bytes()
	if op.Kind == hal.Broadcast && op.Peer != e.rank {
		src = nil
	}
	// Others may be polling the header's line, so it is written in one burst, after any long copy.
	view := viewInline
	if len(src) <= inlineLimit {
		copy(mine.header.inline[:], src)
	} else {
		view = l.show(op, src, mine)
	}
	if mine.header.direct = direct && (view == viewNone || len(src) == 0); mine.header.direct {
		*mine.header.remote() = shm.RemoteOf(op.Src.Ptr)
	}
	mine.header.sig = *sig
	mine.header.sig.view = view
	if l.barrier != nil {
		if err := l.enter(ctx, op, sig); err != nil {
			return v, err
		}
		return l.barrier.views, nil
	}
	if err := l.sync(ctx); err != nil {
		return v, err
	}

	v.add(view)
	for r, s := range l.current() {
		if r == e.rank {
			continue
		}
		if !sig.matches(&s.header.sig) {
			return v, mismatch(r, sig, &s.header.sig)
		}
		v.add(s.header.sig.view)
	}
	return v, nil
}

// show offers a source that does not fit the header.
func (l *lockstep) show(op *hal.Op, src []byte, mine *slot) viewKind {
	inPlace := op.Kind == hal.AllReduce && op.Dst.Ptr == op.Src.Ptr
	fits := len(src) <= copyLimit
	if len(src) >= refFrom && (!inPlace || !fits) {
		if ref, ok := l.e.host.publish(op.Src); ok {
			*mine.header.ref() = ref
			if inPlace {
				return viewInPlace
			}
			return viewRef
		}
	}
	if !fits {
		return viewNone
	}
	copy(mine.data, src)
	return viewSlot
}

// follow finds the sources, before the second step. If any was shown by reference, it is called while reading.
func (l *lockstep) follow(op *hal.Op) (err error) {
	for r, s := range l.current() {
		switch {
		case r == l.e.rank:
			l.sources[r] = op.Src.Bytes()
		case s.header.sig.view == viewInline:
			l.sources[r] = s.inline
		case s.header.sig.view == viewSlot:
			l.sources[r] = s.data
		default:
			if l.sources[r], err = l.e.host.view(r, *s.header.ref()); err != nil {
				return err
			}
		}
	}
	return nil
}

// borrow computes the result straight from the ranks' sources, then tells their owners that it has.
func (l *lockstep) borrow(ctx context.Context, op *hal.Op) error {
	e := l.e
	for from := 0; from < e.parts.longest; from += readChunk {
		if err := l.read(ctx, op, from == 0); err != nil {
			return err
		}
		e.parts.deliverFrom(op, e.rank, l.sources, from, readChunk)
		if err := e.host.endRead(ctx); err != nil {
			return err
		}
	}
	return l.sync(ctx)
}

// read begins a stretch of reading other ranks' buffers.
func (l *lockstep) read(ctx context.Context, op *hal.Op, first bool) error {
	if err := l.e.host.beginRead(ctx); err != nil || !first {
		return err
	}
	return l.follow(op)
}
