package accel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// The errors of Drain, besides those of the library.
var (
	ErrLinking = fmt.Errorf("%w: a call is waiting inside the library for a peer to connect", hal.ErrBackend)
	ErrBusy    = fmt.Errorf("%w: the device is still running this communicator's work", hal.ErrBackend)
)

// linkingTimeout is the longest that Stop waits for a call that is connecting. One that outlasts an abort by this much
// has no look at it, and goes on until the library gives up.
const linkingTimeout = 1500 * time.Millisecond

// Close implements hal.Conn. It aborts nothing if the Conn is sound and idle: an abort may drop what the library has
// yet to send for a collective that has completed here.
func (c *Conn) Close() error {
	if c.closed {
		return nil
	}
	c.unwatch()
	if !c.sound() {
		if err := c.Stop(); err != nil {
			return err
		}
	}
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.comm.Release()
	return nil
}

func (c *Conn) sound() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil || c.drain() != nil {
		return false
	}
	done, err := c.comm.Poll(0)
	return done && err == nil
}

// Stop fails the Conn, and returns nil once the device has finished with it, or has been made to.
// An abort only asks work to stop, and what was queued around that still runs.
func (c *Conn) Stop() (err error) {
	c.Fail(hal.ErrAborted)
	abort, start, failures := c.comm.StartAbort(), time.Now(), 0
	_ = poll.Until(context.Background(), func() bool { // which never ends
		late, busy := time.Since(start) > c.options.DrainTimeout, c.Drain()
		if _, failed := errors.AsType[*hal.VendorError](busy); !failed {
			failures = 0
		} else if failures++; c.options.LostAfter > 0 && failures >= c.options.LostAfter {
			busy = nil
		}
		err = abort(busy)
		return err == nil || late || errors.Is(busy, ErrLinking) && time.Since(start) > linkingTimeout
	})
	return err
}

// Drain asks once, and returns nil if no call is in progress and every batch has left the device.
func (c *Conn) Drain() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.drain()
}

// drain asks about each batch, as one that failed may not have been put behind the one before it. mu is held.
func (c *Conn) drain() error {
	for ; c.drained < c.last; c.drained++ {
		done, err := c.comm.Drained(c.batch(c.drained + 1))
		if err != nil {
			return err
		}
		if !done {
			break
		}
	}
	switch {
	case c.call == Linking:
		return ErrLinking
	case c.call == Queuing || c.drained < c.last:
		return ErrBusy
	}
	return nil
}

// Free ends the thread and frees the events. No call is in progress.
func (c *Conn) Free() (err error) {
	c.options.Frees.remove(c)
	close(c.jobs)
	c.mu.Lock()
	defer c.mu.Unlock()
	for t := c.succeeded + 1; t <= c.last; t++ {
		c.spare = append(c.spare, c.batch(t))
	}
	for _, b := range c.spare {
		if b.Event != 0 {
			err = errors.Join(err, c.comm.FreeEvent(b.Event))
		}
	}
	return err
}

// Held is a Conn that begins no call and reports no success until Release. It is for an abort that reaches
// several communicators, and so has to judge them all at one moment.
type Held struct {
	Call           Call
	Last           hal.Ticket
	Unfinished     []hal.Stream // that of each batch which is still on the device
	Failed, Closed bool

	conn *Conn
}

// Hold locks the Conn, and asks the device about its batches.
func (c *Conn) Hold() Held {
	c.mu.Lock()
	if !c.closed {
		if c.reap(); c.failure != nil {
			_ = c.drain() // what is left shows in Unfinished
		}
	}
	h := Held{Call: c.call, Last: c.last, Failed: c.failure != nil, Closed: c.closed, conn: c}
	for t := c.drained + 1; t <= c.last; t++ {
		h.Unfinished = append(h.Unfinished, c.batch(t).Stream)
	}
	return h
}

// Release unlocks the Conn, after failing it if cause is not nil.
func (h Held) Release(cause error) {
	h.conn.fail(cause)
	h.conn.mu.Unlock()
}

// Dropped says, after Release with a cause, that an abort has removed the batches up to Last from the device.
func (h Held) Dropped() {
	h.conn.mu.Lock()
	defer h.conn.mu.Unlock()
	h.conn.drained = max(h.conn.drained, h.Last)
}
