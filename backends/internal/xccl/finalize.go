//go:build cgo && linux

package xccl

// #include "xccl.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"sync"

	"github.com/ccl/ccl/hal"
)

// barrierSince is the first version whose finalize, which a destroy includes, has a barrier among the ranks of a host.
// A thread spins in it until they have all come, and one that has aborted or exited never does.
const barrierSince = 23100

// hostLinks are streams to the host's other ranks. They outlast the control plane, and close when a rank aborts or
// exits. A nil *hostLinks has none.
type hostLinks struct {
	links      []net.Conn
	otherHosts bool // the communicator has ranks elsewhere too
}

// connectHost is collective. It returns nil if the library has no barrier to wait in.
func connectHost(ctx context.Context, l *library, g hal.Group) (*hostLinks, error) {
	if l.version < barrierSince || !l.has("CommFinalize") || g.Size() == 1 {
		return nil, nil
	}
	var ranks []int
	for rank, host := range g.Hosts() {
		if host == g.Hosts()[g.Rank()] {
			ranks = append(ranks, rank)
		}
	}
	h := &hostLinks{otherHosts: len(ranks) < g.Size()}
	var err error
	if h.otherHosts {
		if g, err = g.Subgroup(ctx, ranks); err != nil {
			return nil, err
		}
	}
	if h.links, err = g.Connect(ctx); err != nil {
		return nil, err
	}
	h.links = slices.DeleteFunc(h.links, func(link net.Conn) bool { return link == nil })
	return h, nil
}

// send sends every rank a byte. The next receive notices a rank that is gone.
func (h *hostLinks) send() {
	var all sync.WaitGroup
	for _, link := range h.links {
		all.Go(func() { _, _ = link.Write([]byte{0}) })
	}
	all.Wait()
}

// receive waits for a byte from every rank, or until one is gone.
func (h *hostLinks) receive() error {
	results := make(chan error, len(h.links))
	for _, link := range h.links {
		go func() {
			_, err := link.Read(make([]byte, 1))
			results <- err
		}()
	}
	for range h.links {
		if <-results != nil {
			return errHostRankGone
		}
	}
	return nil
}

var errHostRankGone = errors.New("another rank of this host has aborted or exited")

func (h *hostLinks) barrier() error {
	go h.send()
	return h.receive()
}

func (h *hostLinks) close() {
	if h == nil {
		return
	}
	for _, link := range h.links {
		_ = link.Close() // there is nobody to tell
	}
}

// finalize takes a sound conn through the library's barrier, or returns why it must be aborted instead.
func (c *conn) finalize() error {
	h := c.host
	if h == nil {
		return nil
	}
	// This sleeps for as long as a rank is late.
	if err := h.barrier(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.timeout, math.MaxInt64))
	defer cancel()
	// All have closed, but an early one may have exited since. That is no failure, so the other hosts get their time
	// to take what the library has yet to send them.
	if err := h.barrier(); err != nil {
		if h.otherHosts {
			h.close()
			<-ctx.Done()
		}
		return err
	}
	go func() {
		if h.receive() != nil { // a rank is gone without having passed the library's barrier
			cancel()
		}
	}()
	err := c.Run(ctx, func() error { return c.call(ctx, func(f *failure) C.int { return C.xccl_finalize(c.c, f) }) })
	if err == nil {
		h.send()
	}
	return err
}
