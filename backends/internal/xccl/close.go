//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

const (
	// endTimeout is how long Abort, and the device's Close, wait for the library before they leave it to go on alone.
	// CommDestroy waits for the host's other ranks to call it, and both calls wait for other kernels on the device.
	endTimeout = 2 * time.Second
	// drainTimeout is how long Close waits for aborted work to leave the device.
	drainTimeout = 10 * time.Second
	// deadAfter is the number of failed polls in a row that show a device to be lost, and so done with all memory.
	deadAfter = 3
)

// endHere gives up the handle on the calling thread, unless that was done. The caller holds calling.
func (c *conn) endHere(how C.enum_xccl_ending) {
	c.mu.Lock()
	handle := c.c.handle
	c.c.handle = nil
	c.mu.Unlock()
	var f failure
	c.endErr = errors.Join(c.endErr, c.device.check(C.xccl_end(c.device.c, handle, how, &f), &f))
}

// startEnd ends the communicator on a thread of its own, unless that has been asked for already. lock takes calling,
// and says how to end.
func (c *conn) startEnd(lock func() C.enum_xccl_ending) {
	c.ending.Do(func() {
		c.askEnd()
		c.host.close()
		onOwnThread(func() error {
			defer close(c.ended)
			how := lock()
			defer c.calling.Unlock()
			c.endHere(how)
			return c.endErr
		})
	})
}

func (c *conn) startAbort() {
	c.breakWith(hal.ErrAborted)
	c.startEnd(c.lockToAbort)
}

// Abort implements hal.Aborter. If the library is slow, Close waits for the rest.
func (c *conn) Abort() error {
	c.startAbort()
	select {
	case <-c.ended:
		return c.endErr
	case <-time.After(endTimeout):
		return nil
	}
}

// Close destroys a communicator that is sound and idle, and aborts any other. An abort would not do for both: it drops
// what the library has yet to send for a collective that has completed here.
func (c *conn) Close() error {
	if c.closed {
		return nil
	}
	c.unwatch()
	if c.sound() {
		process.remove(c)
		c.device.ending.Go(c.destroy)
	} else {
		if err := c.abortAndDrain(); err != nil {
			return err
		}
		process.remove(c)
		c.free()
	}
	c.closed = true
	return nil
}

func (c *conn) sound() bool {
	var f failure
	if c.failure() != nil || c.drain(&f) != done {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.c.handle != nil && C.xccl_async_state(c.c, &f) == done
}

// destroy may wait for other ranks.
func (c *conn) destroy() {
	if err := c.finalize(); err != nil {
		c.breakComm(err)
		c.startAbort()
	}
	end := func() {
		c.startEnd(func() C.enum_xccl_ending {
			c.calling.Lock()
			return C.XCCL_DESTROY
		})
		<-c.ended
	}
	if c.inProcess { // then it waits for nobody, but what it frees could hold up the other ranks' launches
		process.whenIdle(context.Background(), end)
	} else {
		end()
	}
	if c.endErr != nil {
		c.device.log.Warn("the communicator was not destroyed cleanly", "backend", c.device.lib.vendor.Name, "error", c.endErr)
	}
	c.free()
}

// discard aborts and frees a conn that never had work, in the background, once wait has returned.
func (c *conn) discard(wait func()) {
	c.device.ending.Go(func() {
		wait()
		c.startAbort()
		<-c.ended
		c.free()
	})
}

func (c *conn) abortAndDrain() error {
	c.startAbort()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	select {
	case <-c.ended:
	case <-ctx.Done():
		return fmt.Errorf("%w: %s has not let go of the communicator after %v", hal.ErrBackend, c.device.lib.path, drainTimeout)
	}
	// An abort only asks kernels to stop, and what was queued around them still runs.
	var w poll.Waiter
	for failures := 0; failures < deadAfter; {
		var f failure
		switch c.drain(&f) {
		case done:
			return nil
		case failed:
			failures++
		default:
			failures = 0
		}
		if w.Pause(ctx) != nil {
			return fmt.Errorf("%w: aborted work is still on the device after %v", hal.ErrBackend, drainTimeout)
		}
	}
	return nil
}

func (c *conn) free() {
	var f failure
	if err := c.device.check(C.xccl_comm_free(c.c, &f), &f); err != nil {
		c.device.log.Warn("an event was not destroyed cleanly", "backend", c.device.lib.vendor.Name, "error", err)
	}
	c.c, c.ops, c.counts = nil, nil, nil
}
