//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

const (
	// maxPending bounds a communicator's unfinished batches, and so its events: a 300I Duo has 1023 in all.
	maxPending = 128
	// reapEvery is how many batches pile up, with nobody waiting, before Submit looks for finished ones.
	reapEvery = 16
	// maxDirectSteps bounds the unfinished calls behind which a call is made directly.
	// A call blocks when the stream's queue, of some 2000 tasks, is full.
	maxDirectSteps = 64
)

// conn is one rank's end of an HCCL communicator.
//
// HCCL connects to peers inside the first call that needs each algorithm, and blocks there until they arrive.
// So only a batch whose calls have all been made before is issued directly, and any other on the conn's thread.
type conn struct {
	device     *device
	features   hal.Features
	logger     *slog.Logger
	rank, size int
	thread     *thread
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
	program    program
	familiar   familiar
	current    *batch // the one last issued
	lastStream C.cann_handle
	issueJob   func() error // issues current; made once, so that handing it to the thread does not allocate

	mu           sync.Mutex
	pending      [maxPending]*batch // tickets (done, last], each at its remainder
	done, last   hal.Ticket
	pendingSteps int
	spare        []*batch
	succeeded    hal.Ticket // the last that is known to have; done also counts those that were aborted
	call         callKind   // the one in progress
	failure      error      // the first that a poll found, or the reason for an abort
	broken       bool       // nobody waits for its results any more
	closed       bool
}

// callKind is what a communicator's calls into HCCL are doing.
type callKind uint8

const (
	noCall  callKind = iota
	queuing          // work whose links exist, so that they block only on a full stream
	linking          // they may be waiting for peers, and changing the communicator
)

func newConn(d *device, cfg hal.Config) *conn {
	d.holds.Add(1)
	detected := cann.Product(d.chip)
	c := &conn{
		device: d, rank: cfg.Group.Rank(), size: cfg.Group.Size(), thread: d.newThread(), familiar: familiar{},
		name: cfg.Name, breakComm: cfg.Break, forceAbort: cfg.AbortDevice, chip: detected,
		logger: cfg.Logger, features: hal.Features{Product: cmp.Or(cfg.Product, detected), Streams: true},
	}
	c.holds.Store(1)
	if c.features.Product != "" {
		c.features.Release = cmp.Or(cfg.Release, cann.Rules(c.features.Product, d.lib.release))
	}
	c.program = program{device: d, rank: c.rank, sorts: !cann.Classic(detected)}
	c.issueJob = func() error {
		_, err := c.issue(c.current)
		return err
	}
	return c
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	return c.device.lib.has[cann.Function(k)] && cann.Takes(c.features.Product, k, t, r) && !cann.Ignores(c.chip, k)
}

func (c *conn) Submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	t, err := c.submit(ctx, stream, ops)
	if err != nil {
		c.setBroken()
	}
	return t, err
}

func (c *conn) setBroken() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = true
}

func (c *conn) submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if err := c.program.translate(ops); err != nil {
		return 0, err
	}
	kind := linking
	if c.familiar.has(&c.program) {
		kind = queuing
	}
	b, crowded, err := c.take(ctx, kind)
	if err != nil {
		return 0, err
	}
	b.c.comm, b.c.ranks, b.c.stream, b.c.bridge = c.comm, C.uint32_t(c.size), c.device.resolve(stream), 0
	if stream == 0 {
		b.c.bridge = 1
	}
	if c.lastStream == b.c.stream {
		b.c.after = 0
	}
	b.load(&c.program)
	c.current, c.lastStream = b, b.c.stream

	if !crowded && kind == queuing {
		if issued, err := c.issue(b); issued {
			return b.ticket, err
		}
	}
	if err := c.thread.run(ctx, c.issueJob); err != nil {
		b.stop()
		return 0, err
	}
	c.familiar.add(&c.program)
	return b.ticket, nil
}

// take returns an unused batch that is set to follow the last unfinished one, and whether much work is unfinished.
// The call lasts until the batch has been issued.
func (c *conn) take(ctx context.Context, kind callKind) (b *batch, crowded bool, err error) {
	var waiter poll.Waiter
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.last - c.done; n > 0 && (n%reapEvery == 0 || c.pendingSteps > maxDirectSteps) {
		c.reap()
	}
	for c.failure == nil && c.last-c.done == maxPending {
		c.mu.Unlock()
		err := waiter.Pause(ctx)
		c.mu.Lock()
		if err != nil {
			return nil, false, err
		}
		c.reap()
	}
	if c.failure != nil {
		return nil, false, c.failure
	}
	if n := len(c.spare); n > 0 {
		b, c.spare = c.spare[n-1], c.spare[:n-1]
	} else if b, err = newBatch(c.device); err != nil {
		return nil, false, err
	}
	b.ticket, b.c.after, c.call = c.last+1, 0, kind
	if c.last > c.done {
		b.c.after = c.pending[c.last%maxPending].c.event
	}
	return b, c.pendingSteps+len(c.program.steps) > maxDirectSteps, nil
}

// issue queues b and lists it as pending, also when a call fails: earlier ones may be on the stream.
// It does nothing, and returns false, on an OS thread that belongs to another device.
func (c *conn) issue(b *batch) (bool, error) {
	outcome, err := result(C.cann_issue(b.c))
	if outcome == C.CANN_FOREIGN_THREAD {
		return false, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	b.marked = outcome == C.CANN_MARKED
	c.last, c.call = b.ticket, noCall
	c.pending[c.last%maxPending] = b
	c.pendingSteps += int(b.c.nsteps)
	return true, err
}

func (c *conn) Wait(ctx context.Context, t hal.Ticket) error {
	var waiter poll.Waiter
	for {
		c.mu.Lock()
		done, err := c.reached(t), c.failure
		c.mu.Unlock()
		if done {
			return nil
		}
		if err == nil {
			err = waiter.Pause(ctx)
		}
		if err != nil {
			c.setBroken()
			return err
		}
	}
}

// reached reports whether batch t is known to have completed without failure, asking the device once. mu is held.
func (c *conn) reached(t hal.Ticket) bool {
	switch {
	case t <= c.succeeded:
		return true
	case c.failure != nil:
		return false
	case t <= c.done: // drain retired it, and does not look for failures
		c.failure = hal.ErrAborted
		return false
	case t > c.last:
		c.failure = fmt.Errorf("%w: ticket %d was never issued", hal.ErrInvalid, t)
		return false
	}
	var done uintptr
	if done, c.failure = result(C.cann_poll_event(c.device.c, c.pending[t%maxPending].c.event, c.comm)); done != 0 {
		c.succeeded = t
		c.retire(t)
	}
	return done != 0
}

// reap retires the batches that have completed. mu is held.
func (c *conn) reap() {
	if !c.reached(c.last) {
		for c.done+1 < c.last && c.reached(c.done+1) {
			continue
		}
	}
}

// retire makes the batches up to t free for use again. mu is held.
func (c *conn) retire(t hal.Ticket) {
	for c.done < t {
		c.done++
		b := c.pending[c.done%maxPending]
		c.pendingSteps -= int(b.c.nsteps)
		c.spare = append(c.spare, b)
	}
}
