//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

const (
	// maxPending bounds a communicator's unfinished batches, and so its events: a 300I Duo has 1023 in all.
	maxPending = 128
	// maxDirectSteps bounds the unfinished calls behind which a call is made directly.
	// A call blocks when the stream's queue, of some 2000 tasks, is full.
	maxDirectSteps = 64
)

// conn is one rank's end of an HCCL communicator. It is the accel.Comm of its own Conn.
type conn struct {
	*accel.Conn
	device     *device
	features   hal.Features
	logger     *slog.Logger
	rank, size int
	comm       C.cann_handle
	name       string
	breakComm  func(cause error) // hal.Config.Break
	forceAbort bool              // hal.Settings.AbortDevice
	chip       string            // the product that was detected, whichever rules apply
	holdsTable bool

	parent    *conn
	divisible bool   // HcclCreateSubCommConfig can divide it, on all ranks
	splits    uint64 // how often it has
	// holds counts its owner and its children, which on the 950 may not outlive it.
	holds atomic.Int32

	// These belong to Submit.
	program program
	lists   []lists // by accel.Batch.Slot
	batch   *C.cann_batch
}

func newConn(d *device, cfg hal.Config) *conn {
	d.holds.Add(1)
	detected := cann.Product(d.chip)
	c := &conn{
		device: d, rank: cfg.Group.Rank(), size: cfg.Group.Size(), batch: &dl.Make[C.cann_batch](1)[0],
		name: cfg.Name, breakComm: cfg.Break, forceAbort: cfg.AbortDevice, chip: detected, logger: cfg.Logger,
		// HCCL forbids overlap in the V forms, and documents none in the other gathers and scatters.
		features: hal.Features{Product: cmp.Or(cfg.Product, detected), Streams: true, SeparateBuffers: true},
	}
	c.holds.Store(1)
	if c.features.Product != "" {
		c.features.Release = cmp.Or(cfg.Release, cann.Rules(c.features.Product, d.lib.release))
	}
	c.program = program{device: d, rank: c.rank, sorts: !cann.Classic(detected), familiar: map[shape]bool{}}
	c.Conn = accel.NewConn(c, accel.Options{
		MaxPending: maxPending, MaxDirectSteps: maxDirectSteps, DrainTimeout: drainTimeout,
		ClaimThread: func() bool { return C.cann_claim_thread(d.c.ordinal) != 0 },
	})
	return c
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	return c.device.lib.has[cann.Function(k)] && cann.Takes(c.features.Product, k, t, r) && !cann.Ignores(c.chip, k)
}

// Prepare takes a batch for Queuing only if each of its calls has been made before.
func (c *conn) Prepare(ops []hal.Op) (accel.Call, int, error) {
	err := c.program.translate(ops)
	if !c.program.links {
		return accel.Queuing, len(c.program.steps), err
	}
	return accel.Linking, len(c.program.steps), err
}

// Issue does nothing on an OS thread that belongs to another device.
func (c *conn) Issue(_ context.Context, b *accel.Batch) error {
	if b.Slot == len(c.lists) {
		c.lists = append(c.lists, lists{})
	}
	out := c.batch
	c.lists[b.Slot].load(out, &c.program)
	out.device, out.comm, out.ranks = c.device.c, c.comm, C.uint32_t(c.size)
	out.stream, out.bridge = c.device.resolve(b.Stream), b.Stream == 0
	out.after, out.oldest, out.event = C.cann_handle(b.After), C.cann_handle(b.Oldest), C.cann_handle(b.Event)
	out.begun, out.marked, out.oldest_done = false, false, false
	err := check(C.cann_issue(out))
	b.Event, b.Begun, b.Marked, b.OldestDone = accel.Event(out.event), bool(out.begun), bool(out.marked), bool(out.oldest_done)
	return err
}

// Interrupt leaves out the calls that the conn's thread has not begun. HCCL cannot end the one that it is in.
func (c *conn) Interrupt(_ error, direct bool) {
	if !direct {
		atomic.StoreInt32((*int32)(&c.batch.stop), 1)
	}
}

func (c *conn) Poll(e accel.Event) (bool, error) {
	if e == 0 {
		return true, nil // HcclCommDestroy takes a communicator that has failed, too
	}
	done, err := result(C.cann_poll_event(c.device.c, C.cann_handle(e), c.comm))
	return done != 0, err
}

// Drained fails after a task has, as every query does. That does not show that the context's other streams have stopped.
func (c *conn) Drained(b *accel.Batch) (bool, error) {
	if !b.Marked {
		idle, err := result(C.cann_poll_stream(c.device.c, c.device.resolve(b.Stream)))
		return idle != 0, err
	}
	done, err := result(C.cann_poll_event(c.device.c, C.cann_handle(b.Event), 0))
	return done != 0, err
}

func (c *conn) FreeEvent(e accel.Event) error {
	return check(C.cann_free_event(c.device.c, C.cann_handle(e)))
}
