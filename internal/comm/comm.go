// Package comm is the communicator behind package ccl: everything that happens to a call above the backend.
//
// A call becomes a job (queue.go), waits its turn among the rank's related communicators, and is run
// (serve.go, perform.go). Whatever ends a call early breaks the communicator for good (failure.go), so a backend needs only
// one context, and a warm call sets no timer: a supervisor looks at the running job now and then (supervisor.go).
package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/comm/group"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Comm is one rank's end of a communicator. Its methods may be called from any goroutine.
type Comm struct {
	*family // its mutex guards everything below that changes

	at         call.Rank
	identities []identity // by rank
	group      *group.Group
	conn       hal.Conn       // nil on a mixed communicator
	lowered    executor       // owns conn; nil if conn takes every call as it is
	checker    *engine.Engine // compares calls where conn does not; nil if that is off
	streams    bool           // Enqueue leaves work on the device

	life       context.Context // ends when the communicator breaks
	end        context.CancelFunc
	untilClose context.Context
	onClose    context.CancelFunc

	issued  uint64 // collectives so far, refused ones included
	calling bool   // a goroutine is inside a blocking call
	own     job    // the job of that call
	running *job   // begun and not yet finished
	jobs    jobList
	spare   []*job
	watches []*watch
	serving bool // the goroutine that runs the jobs has been started

	ledger   ledger
	failure  failure
	recorder recorder.Recorder

	closed     bool
	shrinking  bool
	background sync.WaitGroup // the supervisor, and calls of Shrink
	settled    chan struct{}  // closed when a broken communicator's work has been stopped
	closing    sync.Mutex     // held by Close, and guards what follows
	departed   bool
	released   bool
}

// executor is a lower.Runner or a mixed.Runner.
type executor interface {
	Check(ops []hal.Op, use lower.Use) (caps.Verdict, error)
	Do(ctx context.Context, ops []hal.Op, use lower.Use) error
	Enqueue(ctx context.Context, s hal.Stream, ops []hal.Op, use lower.Use) (hal.Ticket, error)
	Wait(ctx context.Context, t hal.Ticket) error
	Abort() error
	Close() error
}

// Rank returns this rank's number.
func (c *Comm) Rank() int { return c.at.Rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.at.Size }

var errClosed = fmt.Errorf("%w: it was closed", hal.ErrAborted)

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
	if c.conn != nil && c.lowered == nil {
		if err := c.conn.Close(); err != nil {
			return err
		}
		c.conn = nil
	}
	var err error
	if c.lowered != nil {
		if err = c.lowered.Close(); errors.Is(err, scratch.ErrBusy) {
			return err
		}
	}
	if c.checker != nil {
		err = errors.Join(err, c.checker.Close())
	}
	err = errors.Join(err, c.remove(c))
	c.released = !errors.Is(err, scratch.ErrBusy)
	return err
}

// depart stops all work and tells the other ranks how far this one got.
func (c *Comm) depart() {
	c.mu.Lock()
	c.closed = true
	c.breakLocked(errClosed, toldByLeaving)
	c.mu.Unlock()
	c.onClose()
	c.background.Wait()

	c.failure.explaining.Lock()
	defer c.failure.explaining.Unlock()
	c.mu.Lock()
	for _, w := range c.watches {
		w.stop()
	}
	c.failure.cancelGrace()
	farewell := c.ledger.farewell(true)
	c.mu.Unlock()
	c.group.Leave(farewell)
}

// CloseAll closes the communicator and all that are related to it.
func (c *Comm) CloseAll() error {
	c.mu.Lock()
	all := append([]*Comm(nil), c.members...)
	c.mu.Unlock()
	var err error
	for _, member := range all {
		err = errors.Join(err, member.Close())
	}
	return err
}
