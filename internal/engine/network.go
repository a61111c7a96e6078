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
	pair   pairFold

	// The current round of exchangeSignatures.
	sig      signature
	from     *link
	payload  []byte // where that link's payload goes
	gathered []byte
	sources  [][]byte
}

const (
	shortLimit = 64 << 10 // sources travel with the signatures if all of them together are this short

	pairwiseFrom = 512 << 10 // the part of an all-to-all from which a step's latency no longer matters
)

func (e *Engine) runOverLinks(ctx context.Context, op *hal.Op, sig *signature) error {
	e.network.sig = *sig
	switch {
	case !e.keepsOrder():
	case e.size == 2:
		return e.runPair(ctx, op)
	case op.Kind == hal.Broadcast && op.Src.Size <= shortLimit:
		return e.shortBroadcast(ctx, op.Dst.Bytes(), op.Peer)
	}
	short := e.isShort(op)
	var src []byte
	if short {
		src = op.Src.Bytes()
	}
	if err := e.exchangeSignatures(ctx, src); err != nil || op.Kind == hal.Barrier {
		return err
	}
	e.describe(op)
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
	if op.Kind == hal.AllToAll && e.parts.longest >= pairwiseFrom && e.oneRankPerHost() {
		return e.pairwise(ctx)
	}
	return e.direct(ctx)
}

func (e *Engine) describe(op *hal.Op) {
	if e.parts.sends == nil {
		e.parts = newParts(e.size)
	}
	e.parts.describe(op, e.rank, &e.counts)
}

func (e *Engine) isShort(op *hal.Op) bool {
	switch op.Kind {
	case hal.AllReduce, hal.Reduce, hal.AllGather, hal.Gather, hal.ReduceScatter, hal.AllToAll:
		return op.Src.Size <= shortLimit/e.size && (e.keepsOrder() || op == &e.counts.op)
	}
	return false // the ranks' sources differ in size
}

// shortBroadcast takes the rounds of exchangeSignatures, of which those carry data that would carry the root's source.
func (e *Engine) shortBroadcast(ctx context.Context, data []byte, root int) error {
	n := e.size
	distance := (root - e.rank + n) % n
	for have := 1; have < n; have *= 2 {
		var out, in []byte
		if relayed := min(have, n-have); distance < relayed {
			out = data
		} else if have <= distance && distance < have+relayed {
			in = data
		}
		if err := e.round(ctx, have, out, in); err != nil {
			return err
		}
	}
	return nil
}

// exchangeSignatures compares signatures, and gathers src, which is as long on every rank, into e.network.sources.
//
// It is Bruck's all-gather: in round k a rank sends what it has to the rank 2^k below it. The pattern depends
// on no argument, so ranks that disagree still hear from each other. One that sees a difference goes no further, and then no
// rank that has yet to hear from it can finish.
func (e *Engine) exchangeSignatures(ctx context.Context, src []byte) error {
	nw, n := &e.network, e.size
	all := grow(&nw.gathered, n*len(src)) // the sources of this rank and those above it, in turn
	copy(all, src)
	for have := 1; have < n; have *= 2 {
		size := min(have, n-have) * len(src)
		if err := e.round(ctx, have, all[:size], all[have*len(src):][:size]); err != nil {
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

// round sends the signature and out to the rank that is distance below, and takes those of the rank that far above.
func (e *Engine) round(ctx context.Context, distance int, out, in []byte) error {
	e.beginRound(distance, out, in)
	err := e.progress(ctx, (*Engine).readSignature)
	e.network.payload = nil
	return err
}

func (e *Engine) beginRound(distance int, out, in []byte) {
	nw, to := &e.network, e.link((e.rank-distance+e.size)%e.size)
	to.send(&frame{purpose: frameEnter, sig: nw.sig})
	to.out.push(out)
	nw.from, nw.payload = e.link((e.rank+distance)%e.size), in
	nw.from.in.push(nw.from.frame[:])
}

// readSignature is the reader of a round.
func (e *Engine) readSignature(ctx context.Context, l *link) error {
	nw := &e.network
	if l != nw.from {
		return nil
	}
	nw.from = nil
	var f frame
	f.decode(&l.frame)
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

// pairwise is direct in steps, in each of which a rank sends to one rank and receives from one. Several streams that share
// a link get unequal shares of it, so it stands idle at the end while the slowest finishes.
func (e *Engine) pairwise(ctx context.Context) error {
	p := &e.parts
	for i := 1; i < e.size; i++ {
		to, from := (e.rank+i)%e.size, (e.rank-i+e.size)%e.size
		e.link(to).out.push(p.sends[to])
		e.link(from).in.push(p.recvs[from])
		if err := e.progress(ctx, nil); err != nil {
			return err
		}
	}
	move(p.recvs[e.rank], p.sends[e.rank], false)
	return nil
}

// oneRankPerHost reports whether no two ranks share a host's link. Hosts are numbered in the order of their first ranks.
func (e *Engine) oneRankPerHost() bool { return e.group.Members()[e.size-1].Node == e.size-1 }
