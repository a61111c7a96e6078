package comm

import (
	"context"
	"errors"
	"time"

	"github.com/ccl/ccl/internal/comm/health"
)

// abandonAfter is how long Shrink on a usable communicator waits before it breaks it,
// which releases the ranks that are in some other call.
const abandonAfter = time.Second

// Shrink returns a communicator of the ranks that call it, and their ranks in this one.
func (c *Comm) Shrink(ctx context.Context) (*Comm, []int, error) {
	if ctx == nil {
		return nil, nil, errNilContext
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, nil, health.ErrClosed
	}
	if c.shrinking {
		c.mu.Unlock()
		return nil, nil, errConcurrent
	}
	c.shrinking = true
	c.background.Add(1)
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.shrinking = false
		c.background.Done()
	}()
	if c.runAborted(ctx) != nil {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := Limit(ctx, c.settings.Timeout)
	defer cancel()
	defer context.AfterFunc(c.untilClose, cancel)()

	abandoning := time.AfterFunc(abandonAfter, c.abandon)
	ctl, survivors, err := c.group.Shrink(ctx)
	abandoning.Stop()
	if err != nil {
		return nil, nil, c.shrinkError(withCause(ctx, err))
	}
	if len(survivors) < c.Size() && c.working() {
		c.abandon() // the work may be waiting for a rank that was left out, and the new communicator's would queue behind it
	}

	// Waiting for a rank that never came may have used up the time, so connecting gets its own.
	connecting, stop := Limit(c.untilClose, c.settings.Timeout)
	defer stop()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) && c.runAborted(ctx) == nil {
			stop()
		}
	})()
	if c.ctx.Err() != nil {
		select {
		case <-c.stopped:
		case <-connecting.Done():
		}
	}
	next, err := c.open(connecting, c.settings, ctl, c.branch, nil)
	if err != nil {
		return nil, nil, c.shrinkError(renumber(err, survivors))
	}
	c.update(func() {
		c.recoverLocked()
		c.uncountLocked(next)
	})
	return next, survivors, nil
}

func (c *Comm) working() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.idle()
}

func (c *Comm) abandon() { c.update(c.health.Abandon) }

func (c *Comm) shrinkError(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return health.ErrClosed
	}
	return c.health.WithWorldRanks(health.Classify(err))
}
