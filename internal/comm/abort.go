package comm

import (
	"context"
	"errors"
	"time"

	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// An aborted kernel stops waiting, but goes on with its steps, so its peers' kernels complete on bad data.
// A rank therefore aborts only after every other has acknowledged that it accepts no more results, or has been silent
// for control.SilenceLimit. A process that may have been paused for that long asks before it accepts a result.
const (
	pauseTick  = control.SilenceLimit / 4
	pauseLimit = 3 * pauseTick
)

// stopDevice aborts the backend's communicator, once the jobs of a broken one have ended.
func (c *Comm) stopDevice() {
	defer close(c.stopped)
	c.mu.Lock()
	for !c.idle() || c.serving {
		c.changed.Wait()
	}
	unfinished, closed := c.holding, errors.Is(c.health.Cause(), health.ErrClosed)
	c.mu.Unlock()
	if c.chain.Executor == nil || closed && !unfinished {
		return
	}
	if unfinished && c.chain.Abortable {
		c.notifyAbort()
	}
	err := c.chain.Abort()
	if err == nil {
		err = c.unhold()
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		c.settings.Logger.Warn("ccl: cannot abort the backend's communicator", "rank", c.Rank(), "error", err)
	}
}

// notifyAbort returns once the other ranks have acknowledged the abort.
func (c *Comm) notifyAbort() {
	c.notifyOnce.Do(func() {
		c.mu.Lock()
		notice := c.health.AbortNotice()
		c.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), pollLimit)
		defer cancel()
		c.group.Poll(ctx, notice)
	})
}

// breakInside is hal.Config.Break.
func (c *Comm) breakInside(cause error) {
	c.mu.Lock()
	c.health.FailedInside(cause)
	c.actLocked()
	c.awaitSettledLocked()
	c.mu.Unlock()
	c.notifyAbort()
}

func (s *supervisor) mayHavePaused(now time.Duration) bool {
	return s.watchPauses && (s.paused || now-s.lastTick > pauseLimit)
}

// checkPauseLocked returns once the running job's peers have vouched for its result, or the communicator is broken.
// It releases the mutex meanwhile.
func (c *Comm) checkPauseLocked() {
	c.supervisor.paused, c.supervisor.lastTick = false, recorder.Now()
	c.health.Paused()
	for c.actLocked(); c.health.Confirming(); {
		c.changed.Wait()
	}
}

// holdLocked notes that the device may still be running work that was cut short.
func (c *Comm) holdLocked() {
	if !c.holding {
		c.holding = true
		c.memory.Hold()
	}
}

func (c *Comm) unhold() error {
	c.mu.Lock()
	held := c.holding
	c.holding = false
	c.mu.Unlock()
	if !held {
		return nil
	}
	return c.memory.Unhold()
}
