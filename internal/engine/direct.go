package engine

import (
	"context"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// The direct way of chooser.go, for messages and for the collectives of two ranks. The system may refuse a read at any
// time, as when a process gives up its privileges. That transfer and all later ones are then staged.

// remoteReader is a shm.Reader, unless a test has replaced it.
type remoteReader interface {
	Read(dst []byte, src shm.Remote, offset int) bool
}

// directPeer is what a rank knows of reading one other process.
type directPeer struct {
	reader   remoteReader
	refused  bool
	choosers choosers
}

// read fills dst from offset bytes into the peer's src. If the system refuses, it sets p.refused.
func (p *directPeer) read(ctx context.Context, e *Engine, dst []byte, src shm.Remote, offset int) error {
	if err := e.host.beginRead(ctx); err != nil {
		return err
	}
	if p.reader == nil && shm.MayRead() {
		p.reader = new(shm.Reader)
	}
	if p.refused = p.reader == nil || !p.reader.Read(dst, src, offset); p.refused {
		e.cfg.Logger.Debug("ccl: cannot use process_vm_readv on a peer; copying through shared memory", "rank", e.rank, "seccomp", p.reader == nil)
	}
	return e.host.endRead(ctx)
}

// The receiver of a message chooses. It answers an offer with frameTaken, or with frameDeclined to have the data staged.

// declined is a receive whose data is being staged after all.
type declined struct {
	op    *hal.Op
	since time.Duration
}

// offersDirect reports whether the peer is to be offered a message of this size.
func (l *link) offersDirect(size int) bool {
	if !mayBeDirect(size) {
		return false
	}
	class := classOf(hal.Send, size)
	if l.p2p.unwanted[class] <= 0 {
		return true
	}
	l.p2p.unwanted[class]--
	return false
}

// answerOffer reads the message that f offers, or declines it.
func (e *Engine) answerOffer(ctx context.Context, l *link, op *hal.Op, f *frame) error {
	if l.place < 0 {
		return hal.Lost(ctx, l.peer, errProtocol)
	}
	p, dst, since := &l.p2p.direct, op.Dst.Bytes(), recorder.Now()
	c := p.choosers.of(hal.Recv, len(dst))
	direct := c.next()
	for from := 0; direct && !p.refused && from < len(dst); from += readChunk {
		if err := p.read(ctx, e, window(dst, from, readChunk), *f.remote(), from); err != nil {
			return err
		}
	}
	if direct && !p.refused {
		c.record(true, len(dst), since)
		l.send(&frame{purpose: frameTaken})
		return nil
	}
	l.p2p.declined.push(declined{op, since})
	l.send(&frame{purpose: frameDeclined, sig: signature{count: int64(c.skip())}})
	return nil
}

// resend stages the message whose offer f declines.
func (l *link) resend(f *frame) {
	t := &l.p2p
	src := (*t.lent.pop()).Src
	if t.unwanted == nil {
		t.unwanted = map[sizeClass]int64{}
	}
	t.unwanted[classOf(hal.Send, src.Size)] += f.sig.count
	l.send(&frame{purpose: frameResent})
	l.out.push(src.Bytes())
}

// A collective is direct if both ranks say so in their first step. More ranks would contend for each owner's page tables.

// chooserFor returns the chooser of op, or nil if it cannot be direct. Both ranks count the same calls.
func (l *lockstep) chooserFor(op *hal.Op) *chooser {
	size := op.Count * op.DType.Size()
	if l.e.size != 2 || l.e.host.process != nil || !mayBeDirect(size) || op.DstCounts != nil || op.SrcCounts != nil {
		return nil
	}
	return l.peer.choosers.of(op.Kind, size)
}

// wantsDirect reports this rank's choice. A reduction in place would overwrite what may yet have to be read or staged.
func (l *lockstep) wantsDirect(op *hal.Op, c *chooser) bool {
	return c != nil && c.next() && !l.peer.refused && (!op.Kind.Reduces() || !call.InPlace(op))
}

// finishTimed is finish by the way that the ranks have chosen, for a call in which some source is out of reach.
func (l *lockstep) finishTimed(ctx context.Context, op *hal.Op, v views, c *chooser) (err error) {
	since, direct := recorder.Now(), l.bothDirect()
	if direct {
		direct, err = l.pull(ctx, op)
	}
	if !direct && err == nil {
		err = l.finish(ctx, op, v)
	}
	c.record(direct, op.Count*op.DType.Size(), since)
	return err
}

// bothDirect reports what the two ranks said in the latest step.
func (l *lockstep) bothDirect() bool {
	slots := l.current()
	return slots[0].header.direct && slots[1].header.direct
}

// pull computes the result from the peer's source, and reports whether both ranks could.
func (l *lockstep) pull(ctx context.Context, op *hal.Op) (bool, error) {
	e, p := l.e, &l.e.parts
	p.describe(op, e.rank, &e.counts)
	defer l.forget()
	peer := 1 - e.rank
	src := *l.current()[peer].header.remote()
	for from := 0; from < p.longest && !l.peer.refused; from += readChunk {
		dst := window(p.recvs[peer], from, readChunk)
		if len(dst) > 0 {
			if err := l.peer.read(ctx, e, dst, src, p.starts[peer]+from); err != nil {
				return false, err
			}
		}
		p.inputs[peer], p.inputs[e.rank] = dst, window(p.sends[e.rank], from, readChunk)
		p.deliver(op, from)
	}
	l.next().header.direct = !l.peer.refused
	err := l.sync(ctx)
	return l.bothDirect(), err
}
