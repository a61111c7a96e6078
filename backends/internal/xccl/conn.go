//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// conn implements hal.Conn, hal.Aborter and hal.Splitter.
type conn struct {
	device    *device
	rank      int
	features  hal.Features
	abilities abilities     // those that all ranks have
	timeout   time.Duration // of hal.Settings
	breakComm func(error)   // hal.Config.Break
	host      *hostLinks    // nil if closing needs none
	inProcess bool          // the communicator, or the one that it was split from, has several ranks and all in this process
	blocking  atomic.Bool   // see readMode

	// calling is held by whoever issues, joins, splits or ends, for as long as the library is at it.
	calling sync.Mutex

	// mu guards the events of c. A non-blocking communicator allows one thread at a time, even for reading the async
	// error, so there it is also held in every call of the library.
	mu     sync.Mutex
	c      *C.struct_xccl_comm
	ops    []C.struct_xccl_op
	counts []C.size_t

	shapes  shapes
	inline  atomic.Bool     // Submit is in the library on its caller's thread
	watched <-chan struct{} // the Done of the context that can interrupt it
	unwatch func() bool

	broken atomic.Pointer[error] // the first failure

	closed   bool
	ending   sync.Once
	untilEnd context.Context // done once the abort or destroy has been asked for
	askEnd   context.CancelFunc
	ended    chan struct{} // closed when that has returned endErr
	endErr   error
}

func newConn(d *device, cfg hal.Config, rank, size int) *conn {
	c := &conn{
		device: d, rank: rank, timeout: cfg.Timeout, breakComm: cfg.Break, c: newC[C.struct_xccl_comm](1),
		shapes: shapes{}, unwatch: func() bool { return false }, ended: make(chan struct{}),
	}
	if c.breakComm == nil { // a rank that joins no child has no Config
		c.breakComm = func(error) {}
	}
	c.untilEnd, c.askEnd = context.WithCancel(context.Background())
	c.c.device, c.c.size = d.c, C.int(size)
	c.readMode()
	return c
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool { return c.abilities.has(k, t, r) }

func (c *conn) Submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if err := c.failure(); err != nil {
		return 0, err
	}
	if err := c.translate(stream, ops); err != nil {
		return 0, c.fail(ctx, err)
	}
	var err error
	process.launching.RLock()
	if c.shapes.add(ops) {
		err = c.detach(ctx, c.issueFirst)
	} else {
		err = c.issueInline(ctx)
	}
	if err != nil {
		c.breakWith(err) // before the lock goes, since a detached call may still launch
	}
	process.launching.RUnlock()
	if err != nil {
		return 0, c.fail(ctx, err)
	}
	return hal.Ticket(c.c.submitted), nil
}

func (c *conn) address() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(c.c))) }

// issue hands the translated batch to the library. That takes one cgo call, unless it has to wait for a free event,
// or the library stays "in progress" for long.
func (c *conn) issue(ctx context.Context) error {
	var w poll.Waiter
	for {
		c.mu.Lock()
		outcome := C.xccl_issue(c.address())
		err := c.device.check(outcome, &c.c.failure)
		c.mu.Unlock()
		if outcome != pending {
			return err
		}
		if err := w.Pause(ctx); err != nil {
			return err
		}
	}
}

// issueFirst issues a batch that may wait for peers to connect. Earlier batches can be waited for meanwhile.
func (c *conn) issueFirst() error {
	if err := c.repeat(c.untilEnd, func(f *failure) C.int { return C.xccl_begin(c.c, f) }); err != nil {
		return err
	}
	if c.blocking.Load() {
		var f failure
		if err := c.device.check(C.xccl_launch(c.c, &f), &f); err != nil {
			return err
		}
	}
	return c.issue(c.untilEnd)
}

// issueInline issues a batch on the caller's thread. The library can still block there, when its queue is full or a
// new size takes a new algorithm, so the end of ctx aborts a call that is under way.
func (c *conn) issueInline(ctx context.Context) error {
	if done := ctx.Done(); done != c.watched { // the context is the communicator's, so this happens once
		c.unwatch()
		c.watched, c.unwatch = done, c.interruptAfter(ctx)
	}
	c.calling.Lock()
	defer c.calling.Unlock()
	if c.c.thread_bound {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	c.inline.Store(true)
	err := ctx.Err()
	if err == nil {
		err = c.issue(ctx)
	}
	c.inline.Store(false)
	if err == nil {
		return nil
	}
	err = cmp.Or(ctx.Err(), err)
	if c.holdsThread() {
		c.breakWith(err)
		c.breakComm(err)
		c.endHere(C.XCCL_ABORT)
	}
	return err
}

func (c *conn) interruptAfter(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		if c.inline.Load() {
			c.breakComm(ctx.Err())
			c.startAbort()
		}
	})
}

// repeat takes a step, with mu held, until it is no longer pending.
func (c *conn) repeat(ctx context.Context, step func(*failure) C.int) error {
	var w poll.Waiter
	var f failure
	for {
		c.mu.Lock()
		outcome := step(&f)
		c.mu.Unlock()
		if outcome != pending {
			return c.device.check(outcome, &f)
		}
		if err := w.Pause(ctx); err != nil {
			return err
		}
	}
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

// busy reports whether the device may still have work of this conn. No Submit is running.
func (c *conn) busy() bool {
	select {
	case <-c.ended:
	default:
		if c.failure() != nil {
			return true
		}
	}
	var f failure
	return c.drain(&f) != done
}

func (c *conn) drain(f *failure) C.int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return C.xccl_drain(c.c, f)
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
