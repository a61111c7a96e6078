// Package comm is the communicator behind package ccl: everything that happens to a call above the executor.
//
// A call becomes a job (queue.go), waits its turn among the rank's related communicators (turns.go), and is run
// (serve.go). Package health decides when the communicator is broken, and supervisor.go carries out what it decides.
// Whatever ends a call early breaks the communicator for good, so a backend needs only one context, and a warm call
// sets no timer.
package comm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/comm/group"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/executor"
)

// Comm is one rank's end of a communicator. Its methods may be called from any goroutine.
type Comm struct {
	*rank

	// Fixed once it is open.
	settings *config.Settings
	group    *group.Group
	backends []string // by rank, in a mixed job; otherwise nil
	chain    executor.Chain
	branch   *branch

	ctx        context.Context // ends when the communicator breaks
	cancel     context.CancelFunc
	untilClose context.Context
	onClose    context.CancelFunc
	background sync.WaitGroup // what the supervisor starts, and calls of Shrink
	broken     chan struct{}  // closed when the failure is settled
	stopped    chan struct{}  // closed when a broken communicator's work has been stopped
	notifyOnce sync.Once      // of the abort

	// Guarded by the rank's mutex.
	changed   sync.Cond // broadcast when a job may go on, and when the failure is settled
	closed    bool
	shrinking bool
	holding   bool // work was cut short, so the rank's memory is held
	queue
	contexts   contexts
	supervisor supervisor
	health     health.State

	awaited atomic.Bool // see lingerLocked
	pairs   sync.Map    // the ids that Pair has used

	closing  sync.Mutex // held by Close, and guards what follows
	departed bool
	released bool
}

// Rank returns this rank's number.
func (c *Comm) Rank() int { return c.group.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.group.Size() }

// WorldRank returns the number that a rank has in the job's first communicator, or -1 if it is out of range.
func (c *Comm) WorldRank(rank int) int {
	if rank < 0 || rank >= c.Size() {
		return -1
	}
	return c.group.Members()[rank].WorldRank
}

// Transport words what carries the data of the host engine.
func (c *Comm) Transport() string { return c.group.Transport() }

// Err returns what a call would, or nil until a failure is settled.
func (c *Comm) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.health.Settled():
		return nil
	case c.closed || !c.idle():
		return c.health.Aborted()
	}
	return c.health.Peek(nil)
}

// Broken returns a channel that is closed once Err is not nil.
func (c *Comm) Broken() <-chan struct{} { return c.broken }

// Abort breaks the communicator, and returns once the other ranks have been told why.
func (c *Comm) Abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.health.Abort(cause)
	c.actLocked()
	c.awaitSettledLocked()
}

// Close ends outstanding work and leaves the communicator. If the device has not let go of the work's memory it
// fails, keeps that memory, and may be called again.
func (c *Comm) Close() error {
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.released {
		return nil
	}
	if !c.departed {
		c.departed = true
		c.depart()
	}
	var err error
	if c.chain.Executor != nil {
		if err = c.chain.Close(); errors.Is(err, scratch.ErrBusy) {
			return err
		}
		c.chain.Executor = nil
	}
	err = errors.Join(err, c.unhold(), c.remove(c))
	c.released = !errors.Is(err, scratch.ErrBusy)
	return health.Classify(err)
}

// depart stops all work and tells the other ranks how far this one got.
func (c *Comm) depart() {
	c.update(func() {
		if c.closed = true; c.running != nil && c.running.Idle {
			c.health.Abort(errors.New("it was closed in Await")) // root is in no call, which would find that out
		}
		c.health.Close(health.ErrClosed)
	})
	c.onClose()
	<-c.stopped
	c.background.Wait()

	c.mu.Lock()
	c.contexts.stop()
	finalCounts := c.health.FinalCounts()
	c.mu.Unlock()
	c.group.Leave(finalCounts)
}

// CloseAll closes all of the rank's related communicators.
func (r *rank) CloseAll() error {
	r.mu.Lock()
	all := slices.Clone(r.comms)
	r.mu.Unlock()
	var err error
	for _, related := range all {
		err = errors.Join(err, related.Close())
	}
	return err
}

func (c *Comm) checkOpen() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return health.ErrClosed
	}
	return nil
}

// Alloc returns the address of n zeroed elements of device memory, or 0 if n is.
func (c *Comm) Alloc(n int, t hal.DType) (uintptr, error) {
	if t.Size() == 0 {
		return 0, fmt.Errorf("%w: %v is not one of the DType constants", hal.ErrInvalid, t)
	}
	if n < 0 || n > math.MaxInt/t.Size() {
		return 0, fmt.Errorf("%w: cannot allocate %d elements of %v", hal.ErrInvalid, n, t)
	}
	if err := c.checkOpen(); err != nil || n == 0 {
		return 0, err
	}
	addr, err := c.memory.Alloc(n * t.Size())
	return addr, health.Classify(err)
}

// Free releases a whole result of Alloc that no call is using.
func (c *Comm) Free(buffer *call.Buffer) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	return health.Classify(c.memory.Free(buffer))
}

// Copy copies src to dst on this rank.
func (c *Comm) Copy(ctx context.Context, dst, src *call.Buffer) error {
	if ctx == nil {
		return errNilContext
	}
	if err := c.checkOpen(); err != nil {
		return err
	}
	if c.runAborted(ctx) != nil {
		ctx = context.WithoutCancel(ctx)
	}
	if c.memory.Device() != nil {
		var cancel context.CancelFunc
		ctx, cancel = Limit(ctx, c.settings.Timeout)
		defer cancel()
	}
	return withCause(ctx, health.Classify(c.memory.Copy(ctx, dst, src)))
}
