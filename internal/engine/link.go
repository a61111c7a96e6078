package engine

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/transport"
	"github.com/ccl/ccl/internal/kernel"
)

// queue is a list of buffers that are consumed from the front.
type queue struct {
	buffers [][]byte
	head    int
}

func (q *queue) push(b []byte) {
	if len(b) > 0 {
		q.buffers = append(q.buffers, b)
	}
}

func (q *queue) empty() bool { return len(q.buffers) == 0 }

func (q *queue) front() []byte {
	if q.empty() {
		return nil
	}
	return q.buffers[q.head]
}

func (q *queue) back() []byte { return q.buffers[len(q.buffers)-1] }

func (q *queue) consume(n int) {
	for n > 0 {
		b := q.buffers[q.head]
		if n < len(b) {
			q.buffers[q.head] = b[n:]
			return
		}
		n -= len(b)
		q.buffers[q.head] = nil
		q.head++
	}
	if q.head == len(q.buffers) {
		q.buffers, q.head = q.buffers[:0], 0
	}
}

// link is the traffic with one peer.
type link struct {
	peer    int
	place   int // on this host, or -1
	conn    transport.Conn
	in, out queue
	active  bool // it is in Engine.active

	frame  [frameSize]byte // the incoming frame
	frames []byte          // the outgoing ones
	p2p    p2pState
}

// link returns the link to peer, as part of the current operation.
func (e *Engine) link(peer int) *link {
	if e.links == nil {
		e.links = make([]*link, e.size)
	}
	l := e.links[peer]
	if l == nil {
		l = &link{peer: peer, place: -1}
		if place, local := slices.BinarySearch(e.host.ranks, peer); local {
			l.place, l.conn = place, e.host.rings(place)
		} else {
			l.conn = e.cfg.Dial(e.endpoint, peer)
		}
		e.links[peer] = l
	}
	if !l.active {
		l.active = true
		e.active = append(e.active, l)
	}
	return l
}

// connect has the lower rank call the higher.
func (e *Engine) connect(ctx context.Context, peer int) (net.Conn, error) {
	if e.rank < peer {
		return e.group.Dial(ctx, peer, e.cfg.Channel)
	}
	return e.group.Accept(ctx, peer, e.cfg.Channel)
}

// pump moves what can be moved without waiting.
func (l *link) pump() (moved bool, err error) {
	if !l.out.empty() {
		n, err := l.conn.Write(l.out.buffers[l.out.head:])
		if err != nil {
			return false, err
		}
		l.out.consume(n)
		moved = n > 0
	}
	if !l.in.empty() {
		n, err := l.conn.Read(l.in.front())
		if err != nil {
			return false, err
		}
		l.in.consume(n)
		moved = moved || n > 0
	}
	return moved, nil
}

// reader decides what a link reads next. It is called whenever the link has nothing left to read.
type reader func(e *Engine, ctx context.Context, l *link) error

// progress moves bytes on the active links, all together, until their queues are empty.
func (e *Engine) progress(ctx context.Context, next reader) error {
	var p backoff
	polls, armed := 0, false
	for {
		moved, busy, err := e.sweep(ctx, next)
		if armed && (moved || !busy || err != nil) {
			e.waiter.notifier.awaits.Store(0)
			armed = false
		}
		switch {
		case err != nil || !busy:
			return err
		case moved:
			p, polls = backoff{}, 0
			if err := ctx.Err(); err != nil {
				return err
			}
		case armed:
			if err := e.block(ctx); err != nil {
				return err
			}
		case !e.waiter.oversubscribed && polls < e.spinSweeps():
			polls++
			kernel.Pause()
		case !e.waiter.yield(&p):
			armed = true
			e.waiter.notifier.awaits.Store(anyone)
		}
	}
}

// spinSweeps is how many sweeps come before the first yield. One that makes system calls is slow.
func (e *Engine) spinSweeps() int {
	if len(e.host.ranks) < e.size {
		return spinPolls / 8
	}
	return spinPolls
}

// sweep visits every active link once, and retires those that are done.
func (e *Engine) sweep(ctx context.Context, next reader) (moved, busy bool, err error) {
	for i := 0; i < len(e.active); {
		l := e.active[i]
		advanced, err := l.pump()
		if err != nil {
			if !errors.Is(err, hal.ErrUnavailable) { // that one is this rank's own failure
				err = hal.Lost(ctx, l.peer, err)
			}
			return false, false, err
		}
		moved = moved || advanced
		if next != nil && l.in.empty() {
			if err := next(e, ctx, l); err != nil {
				return moved, false, err
			}
		}
		if l.in.empty() && l.out.empty() {
			l.active, l.frames = false, l.frames[:0]
			e.active[i] = e.active[len(e.active)-1]
			e.active = e.active[:len(e.active)-1]
		} else {
			i++
		}
	}
	return moved, len(e.active) > 0, nil
}

// block sleeps until some link may have progressed. A long silence puts the awaited peers under watch.
func (e *Engine) block(ctx context.Context) error {
	for _, l := range e.active {
		l.conn.Arm(l.in.front(), l.out.front())
	}
	timedOut, err := e.waiter.sleep(ctx, anyone)
	if timedOut {
		for _, l := range e.active {
			e.group.LinkDirectly(l.peer)
		}
	}
	e.waiter.notifier.awaits.Store(anyone)
	return err
}
