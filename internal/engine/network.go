package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// network is the state of collectives that run over links.
type network struct {
	layout *schedule.Layout
	plans  map[planKey]*schedule.Plan
	vector vector

	// The current round of exchangeSignatures.
	sig      signature
	from     *link
	payload  []byte // where that link's payload goes
	gathered []byte
	sources  [][]byte
}

// Sources travel with the signatures if all of them together are this short.
const (
	shortLimit     = 64 << 10
	shortPairLimit = 512 << 10 // for an all-reduce of two ranks, which sends no more that way
)

func (e *Engine) runOverLinks(ctx context.Context, op *hal.Op, sig *signature) error {
	short := e.isShort(op)
	var src []byte
	if short {
		src = op.Src.Bytes()
	}
	if err := e.exchangeSignatures(ctx, sig, src); err != nil || op.Kind == hal.Barrier {
		return err
	}
	if e.parts.sends == nil {
		e.parts = newParts(e.size)
	}
	e.parts.describe(op, e.rank, &e.counts)
	defer e.parts.forget()
	switch {
	case e.parts.longest == 0:
		return nil
	case short:
		e.parts.deliverFrom(op, e.rank, e.network.sources, 0, e.parts.longest)
		return nil
	}
	switch op.Kind {
	case hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.ReduceScatter:
		return e.runSchedule(ctx, op, op.Kind)
	case hal.AllGatherV:
		return e.runSchedule(ctx, op, hal.AllGather)
	case hal.ReduceScatterV:
		return e.runSchedule(ctx, op, hal.ReduceScatter)
	}
	return e.direct(ctx)
}

func (e *Engine) isShort(op *hal.Op) bool {
	switch op.Kind {
	case hal.AllReduce, hal.Reduce, hal.AllGather, hal.Gather, hal.ReduceScatter, hal.AllToAll:
		limit := shortLimit
		if e.size == 2 && op.Kind == hal.AllReduce {
			limit = shortPairLimit
		}
		return op.Src.Size <= limit/e.size && (e.keepsOrder() || op == &e.counts.op)
	}
	return false // the ranks' sources differ in size
}

// exchangeSignatures compares signatures, and gathers src, which is as long on every rank, into e.network.sources.
//
// It is Bruck's all-gather: in round k a rank sends what it has to the rank 2^k below it. The pattern depends
// on no argument, so ranks that disagree still hear from each other. One that sees a difference goes no further, and then no
// rank that has yet to hear from it can finish.
func (e *Engine) exchangeSignatures(ctx context.Context, sig *signature, src []byte) error {
	nw, n := &e.network, e.size
	nw.sig = *sig
	all := grow(&nw.gathered, n*len(src)) // the sources of this rank and those above it, in turn
	if n > 2 {
		copy(all, src)
	}
	for have := 1; have < n; have *= 2 {
		size := min(have, n-have) * len(src)
		to := e.link((e.rank - have + n) % n)
		to.send(frame{purpose: frameEnter, sig: nw.sig})
		if have == 1 {
			to.out.push(src)
		} else {
			to.out.push(all[:size])
		}
		nw.from, nw.payload = e.link((e.rank+have)%n), all[have*len(src):][:size]
		nw.from.in.push(nw.from.frame[:])
		if err := e.progress(ctx, (*Engine).readSignature); err != nil {
			return err
		}
	}
	if len(src) == 0 {
		return nil
	}
	if nw.sources == nil {
		nw.sources = make([][]byte, n)
	}
	for i := range n {
		nw.sources[(e.rank+i)%n] = all[i*len(src):][:len(src)]
	}
	return nil
}

// readSignature is the reader of exchangeSignatures.
func (e *Engine) readSignature(ctx context.Context, l *link) error {
	nw := &e.network
	if l != nw.from {
		return nil
	}
	nw.from = nil
	f := decodeFrame(&l.frame)
	if f.purpose != frameEnter {
		return hal.Lost(ctx, l.peer, errProtocol)
	}
	if !nw.sig.matches(&f.sig) {
		return mismatch(l.peer, &nw.sig, &f.sig)
	}
	nw.sig.dtype = max(nw.sig.dtype, f.sig.dtype) // a rank without a type passes on the one it heard
	l.in.push(nw.payload)
	return nil
}

// direct sends every part straight to the rank that wants it.
func (e *Engine) direct(ctx context.Context) error {
	p := &e.parts
	for i := 1; i < e.size; i++ {
		r := (e.rank + i) % e.size
		if len(p.sends[r])+len(p.recvs[r]) > 0 {
			l := e.link(r)
			l.out.push(p.sends[r])
			l.in.push(p.recvs[r])
		}
	}
	move(p.recvs[e.rank], p.sends[e.rank], false)
	return e.progress(ctx, nil)
}
