//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// conn implements hal.Conn, hal.Aborter and hal.Splitter.
type conn struct {
	device    *device
	features  hal.Features
	abilities abilities // those that all ranks have
	blocking  bool      // the library's calls wait for peers, and cannot be interrupted

	// calling is held by a goroutine of detach that calls the library for this conn, so that an abort waits for it.
	calling sync.Mutex

	// mu guards c and its memory. The library allows one thread at a time, even for reading the async error.
	mu     sync.Mutex
	c      *C.struct_xccl_comm // nil once closed
	ops    []C.struct_xccl_op
	counts []C.size_t

	broken atomic.Pointer[error] // the first failure

	aborting sync.Once
	aborted  chan struct{} // closed when the library's abort has returned abortErr
	abortErr error
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool { return c.abilities.has(k, t, r) }

func (c *conn) Submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if err := c.failure(); err != nil {
		return 0, err
	}
	c.device.launching.Lock()
	c.mu.Lock()
	err := c.translate(stream, ops)
	ticket := hal.Ticket(c.c.submitted + 1)
	switch {
	case err != nil:
		c.mu.Unlock()
	case c.blocking:
		c.mu.Unlock()
		err = c.issueDetached(ctx)
	default:
		err = c.issueAndUnlock(ctx)
	}
	c.device.launching.Unlock()
	if err != nil {
		return 0, c.fail(ctx, err)
	}
	return ticket, nil
}

func (c *conn) address() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(c.c))) }

// issueAndUnlock hands the translated batch to the library, and releases mu.
// That takes one cgo call, unless the library stays "in progress" for long.
func (c *conn) issueAndUnlock(ctx context.Context) error {
	threadBound := bool(c.c.thread_bound && c.c.non_blocking)
	if threadBound {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	var w poll.Waiter
	for {
		outcome := C.xccl_issue(c.address())
		err, unsettled := c.device.check(outcome, &c.c.failure), bool(c.c.unsettled)
		c.mu.Unlock()
		if outcome == done {
			return nil
		}
		if err == nil {
			err = w.Pause(ctx)
		}
		if err != nil {
			if threadBound && unsettled { // only an abort on this very thread makes it fit for other goroutines
				c.breakWith(err)
				c.abortHere()
			}
			return err
		}
		c.mu.Lock()
	}
}

func (c *conn) issueDetached(ctx context.Context) error {
	c.calling.Lock()
	return detach(ctx, func() error {
		defer c.calling.Unlock()
		c.mu.Lock()
		return c.issueAndUnlock(ctx)
	}, func() {})
}

func (c *conn) Wait(ctx context.Context, t hal.Ticket) error {
	var w poll.Waiter
	for {
		finished, err := c.poll(t)
		if finished {
			return nil
		}
		if err == nil {
			err = w.Pause(ctx)
		}
		if err != nil {
			return c.fail(ctx, err)
		}
	}
}

// poll asks once whether a batch has completed. It does not wait for mu, whose holder may be blocked in the library.
func (c *conn) poll(t hal.Ticket) (bool, error) {
	if !c.mu.TryLock() {
		return false, c.failure()
	}
	defer c.mu.Unlock()
	if t <= hal.Ticket(c.c.retired) {
		return true, nil
	}
	if err := c.failure(); err != nil { // an abort completes events, but not their work
		return false, err
	}
	if t > hal.Ticket(c.c.submitted) {
		return false, fmt.Errorf("%w: ticket %d was never issued", hal.ErrInvalid, t)
	}
	outcome := C.xccl_wait(c.address(), C.uint64_t(t))
	return outcome == done, c.device.check(outcome, &c.c.failure)
}

// busy reports whether the device may still have work of this conn.
func (c *conn) busy() bool {
	if c.failure() != nil || !c.mu.TryLock() {
		return true
	}
	defer c.mu.Unlock()
	var f failure
	return c.c.retired < c.c.submitted && C.xccl_poll(c.c, c.c.submitted, &f) != done
}

func (c *conn) failure() error {
	if err := c.broken.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *conn) breakWith(err error) { c.broken.CompareAndSwap(nil, &err) }

// fail breaks the conn and returns err. The library's report of a lost peer names no rank, so it gives way to ccl's own.
func (c *conn) fail(ctx context.Context, err error) error {
	c.breakWith(err)
	lostPeer := func(e *hal.VendorError) bool {
		return e.Code == C.XCCL_REMOTE_ERROR && e.Call == c.device.lib.symbols["CommGetAsyncError"]
	}
	if vendor, ok := errors.AsType[*hal.VendorError](err); ok && lostPeer(vendor) {
		return hal.Lost(ctx, -1, err)
	}
	return err
}
