//go:build cgo && linux

package xccl

// #include "xccl.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

const (
	// endTimeout is how long Abort, and the device's Close, wait for the library before they leave it to go on alone.
	// CommDestroy waits for the host's other ranks to call it, and both calls wait for other kernels on the device.
	endTimeout = 2 * time.Second
	// drainTimeout is how long Close waits for aborted work to leave the device.
	drainTimeout = 10 * time.Second
	// lostAfter is accel.Options.LostAfter.
	lostAfter = 3
)

// endHere gives up the handle on the calling thread, unless that was done. No other thread is in the library.
func (c *conn) endHere(how C.enum_xccl_ending) {
	handle := c.c.handle
	c.c.handle = nil
	var f failure
	c.endErr = errors.Join(c.endErr, c.device.check(C.xccl_end(c.device.c, handle, how, &f), &f))
}

// startEnd ends the communicator in the background, unless that has been asked for already. It takes a thread of its
// own and discards it after a failure, which can leave a group open there that would swallow all later calls.
func (c *conn) startEnd(how C.enum_xccl_ending) {
	c.ending.Do(func() {
		c.host.close()
		go func() {
			defer close(c.ended)
			runtime.LockOSThread()
			switch {
			case c.endCall():
				c.endHere(C.XCCL_AFTER_INTERRUPT)
			case c.holdsThread():
				_ = c.Run(context.Background(), func() error { c.endHere(how); return c.endErr }) // endErr has it
			default:
				c.endHere(how)
			}
			if c.endErr == nil {
				runtime.UnlockOSThread()
			}
		}()
	})
}

func (c *conn) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *conn) startAbort() {
	c.Fail(hal.ErrAborted)
	c.startEnd(C.XCCL_ABORT)
}

func (c *conn) StartAbort() func(busy error) error {
	c.startAbort()
	slow := fmt.Errorf("%w: %s has not let go of the communicator after %v", hal.ErrBackend, c.device.lib.path, drainTimeout)
	return func(busy error) error {
		if !c.hasEnded() && !errors.Is(busy, accel.ErrLinking) {
			return slow
		}
		return busy
	}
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

// Release destroys the communicator, unless Close had to abort it.
func (c *conn) Release() {
	if c.hasEnded() {
		c.free()
	} else {
		c.device.ending.Go(c.destroy)
	}
}

// destroy may wait for other ranks.
func (c *conn) destroy() {
	if err := c.finalize(); err != nil {
		c.breakComm(err)
		c.startAbort()
	}
	end := func() {
		c.startEnd(C.XCCL_DESTROY)
		<-c.ended
	}
	if c.inProcess { // then it waits for nobody, but what it frees could hold up the other ranks' launches
		frees.WhenIdle(context.Background(), end)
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

func (c *conn) free() {
	if err := c.Free(); err != nil {
		c.device.log.Warn("an event was not destroyed cleanly", "backend", c.device.lib.vendor.Name, "error", err)
	}
	dl.Free(unsafe.SliceData(c.ops))
	dl.Free(unsafe.SliceData(c.counts))
	dl.Free(c.c)
	c.c, c.ops, c.counts = nil, nil, nil
}
