//go:build cgo && linux

package xccl

// #include "xccl.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// maxPending bounds a communicator's unfinished batches, and so its events.
const maxPending = 1024

// frees covers all devices, since ranks of one process wait for each other's.
var frees accel.Frees

// conn implements hal.Conn, hal.Aborter and hal.Splitter. It is the accel.Comm of its own Conn.
type conn struct {
	*accel.Conn
	device    *device
	rank      int
	features  hal.Features
	abilities abilities     // those that all ranks have
	timeout   time.Duration // of hal.Settings
	breakComm func(error)   // hal.Config.Break
	host      *hostLinks    // nil if closing needs none
	inProcess bool          // the communicator, or the one that it was split from, has several ranks and all in this process
	blocking  atomic.Bool   // see readMode

	// mu is held in the calls of a non-blocking communicator, which allows one thread at a time, even for reading the
	// async error. It is held in every direct Issue too, because polls beside one slow it down by microseconds.
	mu     sync.Mutex
	c      *C.struct_xccl_comm
	ops    []C.struct_xccl_op
	counts []C.size_t
	shapes shapes

	ending sync.Once
	ended  chan struct{} // closed when the abort or destroy has returned endErr
	endErr error
}

func newConn(d *device, cfg hal.Config, rank, size int) *conn {
	c := &conn{
		device: d, rank: rank, timeout: cfg.Timeout, breakComm: cfg.Break, c: &dl.Make[C.struct_xccl_comm](1)[0],
		shapes: shapes{}, ended: make(chan struct{}),
	}
	if c.breakComm == nil { // a rank that joins no child has no Config
		c.breakComm = func(error) {}
	}
	c.c.device, c.c.size = d.c, C.int(size)
	c.readMode()
	c.Conn = accel.NewConn(c, accel.Options{
		MaxPending: maxPending, DrainTimeout: drainTimeout, LostAfter: lostAfter, Frees: &frees, PeerLost: d.lib.peerLost,
	})
	return c
}

func (l *library) peerLost(err error) bool {
	e, ok := errors.AsType[*hal.VendorError](err)
	return ok && e.Code == C.XCCL_REMOTE_ERROR && e.Call == l.symbols["CommGetAsyncError"]
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool { return c.abilities.has(k, t, r) }

func (c *conn) Prepare(ops []hal.Op) (accel.Call, int, error) {
	if err := c.translate(ops); err != nil || c.shapes.add(ops) {
		return accel.Linking, 0, err
	}
	return accel.Queuing, 0, nil
}

func (c *conn) address() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(c.c))) }

// Issue takes one cgo call, unless the library stays "in progress" for long.
func (c *conn) Issue(ctx context.Context, b *accel.Batch) error {
	in := c.c
	if in.thread_bound {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	in.stream, in.after, in.oldest, in.event = C.uintptr_t(b.Stream), C.uintptr_t(b.After), C.uintptr_t(b.Oldest), C.uintptr_t(b.Event)
	in.begun, in.marked, in.oldest_done = false, false, false
	err := c.repeat(ctx, b.Call == accel.Queuing, &in.issue_failure, func(*failure) C.int { return C.xccl_issue(c.address()) })
	b.Event, b.Begun, b.Marked, b.OldestDone = accel.Event(in.event), bool(in.begun), bool(in.marked), bool(in.oldest_done)
	if err == nil {
		if b.Call == accel.Linking {
			c.device.lib.dismissWarning()
		}
		return nil
	}
	err = cmp.Or(ctx.Err(), err)
	if b.Call == accel.Queuing && c.holdsThread() { // the caller's, which cannot be kept until the abort
		c.Fail(err)
		c.breakComm(err)
		c.endHere(C.XCCL_ABORT)
	}
	return err
}

// Interrupt aborts a direct call. The library can block even there, when its queue is full or a new size takes a new
// algorithm.
func (c *conn) Interrupt(cause error, direct bool) {
	if direct {
		c.breakComm(cause)
		c.startAbort()
	}
}

// repeat takes a step until it is no longer pending.
func (c *conn) repeat(ctx context.Context, direct bool, f *failure, step func(*failure) C.int) error {
	var outcome C.int
	err := poll.Until(ctx, func() bool {
		if direct || !c.blocking.Load() {
			c.mu.Lock()
			defer c.mu.Unlock()
		}
		outcome = step(f)
		return outcome != pending
	})
	return cmp.Or(err, c.device.check(outcome, f))
}

// Poll does not wait for mu, whose holder may be blocked in the library.
func (c *conn) Poll(e accel.Event) (bool, error) {
	if !c.mu.TryLock() {
		return false, nil
	}
	defer c.mu.Unlock()
	outcome := C.xccl_poll(c.address(), C.uintptr_t(e))
	return outcome == done, c.device.check(outcome, &c.c.poll_failure)
}

// Drained marks a batch that failed only once the abort has returned, as until then the library may launch more of it.
func (c *conn) Drained(b *accel.Batch) (bool, error) {
	if !b.Marked && !c.hasEnded() {
		return false, nil
	}
	var f failure
	outcome := C.xccl_drain(c.device.c, C.uintptr_t(b.Event), C.uintptr_t(b.Stream), (*C.bool)(&b.Marked), &f)
	return outcome == done, c.device.check(outcome, &f)
}

func (c *conn) FreeEvent(e accel.Event) error { return c.device.release(C.XCCL_EVENT, uintptr(e)) }
