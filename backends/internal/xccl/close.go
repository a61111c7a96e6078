//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"context"
	"fmt"
	"time"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

const (
	// endPatience is how long Abort and Close wait for the library before they leave it to go on alone.
	// CommDestroy waits for the host's other ranks to call it, and both calls wait for other kernels on the device.
	endPatience = 2 * time.Second
	// drainPatience is how long Close then waits for aborted work to leave the device.
	drainPatience = 10 * time.Second
	// deadAfter is the number of failed polls in a row that show a device to be lost, and so done with all memory.
	deadAfter = 3
)

// takeHandle returns the library's handle, or nil if that is gone. Nothing else uses it afterwards.
func (c *conn) takeHandle() C.xccl_comm_t {
	c.mu.Lock()
	defer c.mu.Unlock()
	handle := c.c.handle
	c.c.handle = nil
	return handle
}

func (d *device) end(handle C.xccl_comm_t, abort bool) error {
	if handle == nil {
		return nil
	}
	var f failure
	return d.check(C.xccl_end(d.c, handle, C.bool(abort), &f), &f)
}

// abortHere aborts the communicator on the calling thread, unless that was done.
func (c *conn) abortHere() {
	c.aborting.Do(func() {
		c.abortErr = c.device.end(c.takeHandle(), true)
		close(c.aborted)
	})
}

func (c *conn) startAbort() {
	c.breakWith(hal.ErrAborted)
	onOwnThread(func() error {
		c.calling.Lock()
		defer c.calling.Unlock()
		c.abortHere()
		return c.abortErr
	})
}

// Abort implements hal.Aborter. If the library is slow, Close waits for the rest.
func (c *conn) Abort() error {
	c.startAbort()
	if closedWithin(c.aborted, endPatience) {
		return c.abortErr
	}
	return nil
}

// Close destroys a communicator that is sound and idle, and aborts any other. An abort would not do for both: it drops
// what the library has yet to send for a collective that has completed here.
func (c *conn) Close() error {
	if c.c == nil {
		return nil
	}
	if c.sound() {
		c.destroy()
	} else if err := c.abortAndDrain(); err != nil {
		return err
	}
	c.device.forget(c)
	c.free()
	return nil
}

func (c *conn) sound() bool {
	if c.busy() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var f failure
	return c.c.handle == nil || C.xccl_async_state(c.c, &f) == done
}

func (c *conn) destroy() {
	handle := c.takeHandle()
	ended := make(chan struct{})
	onOwnThread(func() error {
		defer close(ended)
		err := c.device.end(handle, false)
		if err != nil {
			c.device.log.Warn("the communicator was not destroyed cleanly", "backend", c.device.lib.vendor.Name, "error", err)
		}
		return err
	})
	closedWithin(ended, endPatience)
}

func (c *conn) abortAndDrain() error {
	c.startAbort()
	ctx, cancel := context.WithTimeout(context.Background(), drainPatience)
	defer cancel()
	select {
	case <-c.aborted:
	case <-ctx.Done():
		return fmt.Errorf("%w: %s has not let go of the communicator after %v", hal.ErrBackend, c.device.lib.path, drainPatience)
	}
	// An abort only asks kernels to stop, and what was queued around them still runs.
	var w poll.Waiter
	for failures := 0; failures < deadAfter; {
		var f failure
		c.mu.Lock()
		outcome := C.xccl_drain(c.c, &f)
		c.mu.Unlock()
		switch outcome {
		case done:
			return nil
		case failed:
			failures++
		default:
			failures = 0
		}
		if w.Pause(ctx) != nil {
			return fmt.Errorf("%w: aborted work is still on the device after %v", hal.ErrBackend, drainPatience)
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
