// Package transport carries bytes between two ranks: in rings of shared memory, or over TCP.
package transport

import (
	"context"
	"net"
	"sync"
)

// Conn is a pair of byte streams to one peer, for one goroutine at a time. No method blocks on the peer.
// After a Read or Write that moved nothing, the next must offer the same first bytes.
//
// An error that wraps hal.ErrUnavailable is this rank's own lack of something. Any other means that the peer is lost.
type Conn interface {
	Read(b []byte) (int, error)
	// Write takes bytes from the front of queue, which is not empty.
	Write(queue [][]byte) (int, error)
	// Arm makes sure that this rank is woken when in or out, where not nil, can make progress.
	Arm(in, out []byte)
	// Interrupt lets go of the memory given to the other methods. The Conn is useless afterwards.
	Interrupt()
}

// Dial returns the Conn to peer at once, and connects in the background. Both ranks call it, once each and at
// different times. The Conn lasts until from is closed.
type Dial func(from *Endpoint, peer int) Conn

// Waiter is the rank that waits for its Conns.
type Waiter interface {
	// Wake ends the rank's sleep. Any goroutine may call it.
	Wake()
	// RelyOnGoroutines says that other goroutines do the rank's I/O, and need its core. Only a Conn's methods call it.
	RelyOnGoroutines()
}

// Endpoint is what the Conns of one rank have in common.
type Endpoint struct {
	Waiter
	// Connect returns an authenticated connection to peer, which calls it too.
	Connect func(ctx context.Context, peer int) (net.Conn, error)

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	poller  poller
}

// NewEndpoint returns an Endpoint with those fields.
func NewEndpoint(w Waiter, connect func(ctx context.Context, peer int) (net.Conn, error)) *Endpoint {
	e := &Endpoint{Waiter: w, Connect: connect}
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e
}

// Go runs f in the background, with a context that Close ends.
func (e *Endpoint) Go(f func(ctx context.Context)) { e.workers.Go(func() { f(e.ctx) }) }

// Close ends the Conns, and waits for what Go started.
func (e *Endpoint) Close() {
	e.stop()
	e.workers.Wait()
}
