//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

const (
	// maxPending bounds a communicator's unfinished batches, and so its events.
	maxPending = 128
	// closeTimeout is how long Close waits for unfinished work, and then for onecclCommDestroy.
	closeTimeout = 3 * time.Second
)

// conn is one rank's end of a oneCCL communicator. It is the accel.Comm of its own Conn. oneCCL keeps its state for
// each thread and may wait for peers in any call, so all calls are made on the Conn's thread.
type conn struct {
	*accel.Conn
	lib      *library
	device   *device // nil on the host
	features hal.Features
	logger   *slog.Logger
	rank     int

	// These belong to Submit, and batch.comm to the thread.
	batch   *C.one_batch
	steps   []C.one_step
	staging staging
}

func newConn(lib *library, d *device, cfg hal.Config) *conn {
	c := &conn{lib: lib, device: d, logger: cfg.Logger, rank: cfg.Group.Rank(), batch: &dl.Make[C.one_batch](1)[0]}
	c.batch.api = lib.api
	options := accel.Options{MaxPending: maxPending, DrainTimeout: closeTimeout}
	if d != nil {
		c.batch.shim, options.Frees = d.shim, &frees
	}
	c.Conn = accel.NewConn(c, options)
	return c
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Prepare(ops []hal.Op) (accel.Call, int, error) {
	c.steps = dl.Grow(c.steps, len(ops))
	if c.device == nil {
		c.staging.reserve(ops)
	}
	for i := range ops {
		op := &ops[i]
		dst, src := op.Dst, op.Src
		if c.device == nil {
			dst, src = c.staging.place(op)
			copy(src.Bytes(), op.Src.Bytes())
		}
		c.steps[i] = stepOf(op, dst, src)
	}
	orderMessages(c.steps[:len(ops)], c.rank)
	c.batch.steps, c.batch.length = unsafe.SliceData(c.steps), C.size_t(len(ops))
	return accel.Linking, len(ops), nil
}

func (c *conn) Issue(_ context.Context, b *accel.Batch) error {
	out := c.batch
	if c.device != nil {
		out.queue, out.after, out.event = c.device.queue(b.Stream), C.one_handle(b.After), C.one_handle(b.Event)
	}
	err := check(C.one_issue(out))
	b.Event, b.Begun, b.Marked = accel.Event(out.event), bool(out.begun), bool(out.marked)
	return err
}

// Interrupt leaves out the calls that have not begun. oneCCL cannot end the one that it is in.
func (c *conn) Interrupt(error, bool) { atomic.StoreInt32((*int32)(&c.batch.stop), 1) }

func (c *conn) Poll(e accel.Event) (bool, error) {
	if e == 0 {
		return true, nil
	}
	return c.device.pollEvent(e)
}

// Drained passes over the failure of work that has ended, which every later query repeats.
func (c *conn) Drained(b *accel.Batch) (done bool, err error) {
	switch {
	case c.device == nil:
		return true, nil
	case b.Marked:
		done, err = c.device.pollEvent(b.Event)
	default:
		done, err = c.device.pollStream(b.Stream)
	}
	if done {
		return true, nil
	}
	return false, err
}

func (c *conn) FreeEvent(e accel.Event) error {
	return check(C.one_free_event(c.device.shim, C.one_handle(e)))
}

// StartAbort stops nothing, as no plug-in can. On the host, a call that is left waiting has only the staging memory.
func (c *conn) StartAbort() func(busy error) error {
	return func(busy error) error {
		if busy == nil || c.device == nil {
			return nil
		}
		return fmt.Errorf("%w; oneCCL cannot abort, so the memory is kept until the peers catch up and Close is called again, "+
			"and with a dead peer until the process exits", busy)
	}
}

// Release frees everything in the background, since oneCCL may never return from the call in progress or from
// onecclCommDestroy. It waits for that a while if the thread is idle. No memory of the caller's is at stake.
func (c *conn) Release() {
	stuck, released := errors.Is(c.Drain(), accel.ErrLinking), make(chan struct{})
	go func() {
		defer close(released)
		err := c.Run(context.Background(), func() error {
			if c.batch.comm == 0 {
				return nil
			}
			return check(C.one_destroy(c.lib.api, c.batch.comm))
		})
		c.staging.free()
		dl.Free(unsafe.SliceData(c.steps))
		dl.Free(c.batch)
		if err = errors.Join(err, c.Free()); err != nil {
			c.logger.Warn("ccl: cannot release all of a oneCCL communicator", "rank", c.rank, "error", err)
		}
	}()
	if !stuck {
		select {
		case <-released:
		case <-time.After(closeTimeout):
		}
	}
}
