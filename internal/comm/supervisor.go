package comm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/trace/recorder"
)

const (
	tick      = time.Second      // how often the supervisor looks, and how long messages wait before it asks why
	leastTick = time.Millisecond // under a tiny timeout
	slowAfter = 30 * time.Second // when a call is logged as slow, unless half its time is up sooner
)

var errTimeout = fmt.Errorf("%w (GOCCL_TIMEOUT)", context.DeadlineExceeded)

// overdue returns the error with which a job of this age has run out of time, or nil.
func (c *Comm) overdue(ctx context.Context, age time.Duration) error {
	deadline, has := ctx.Deadline()
	switch {
	case wasReleased(ctx):
	case ctx.Err() != nil:
		return ctx.Err()
	case has && !time.Now().Before(deadline):
		return context.DeadlineExceeded
	}
	if limit := c.settings.Timeout; !has && limit > 0 && age >= limit {
		return errTimeout
	}
	return nil
}

// vigil is what the supervisor has done about one job.
type vigil struct {
	start   time.Duration // the job's
	seen    time.Time
	logged  bool
	nextAsk time.Duration // the age at which to look for a deadlock
}

// supervise enforces the timeout and looks into slow calls. When the communicator breaks, it stops the device.
func (c *Comm) supervise() {
	var v vigil
	timer := time.NewTimer(0)
	defer timer.Stop()
	for c.life.Err() == nil {
		select {
		case <-c.life.Done():
		case <-timer.C:
			c.mu.Lock()
			timer.Reset(max(leastTick, c.look(&v)))
			c.mu.Unlock()
		}
	}

	c.mu.Lock()
	for c.running != nil || c.serving || !c.jobs.empty() {
		c.changed.Wait()
	}
	abort := c.failure.unfinished || !errors.Is(c.failure.cause, errClosed)
	if !c.failure.reported && !errors.Is(c.failure.cause, errClosed) {
		c.saveTrace() // no call has failed here, so this may be the rank that the others waited for
	}
	c.mu.Unlock()
	aborter, _ := c.conn.(hal.Aborter)
	if c.lowered != nil {
		aborter = c.lowered
	}
	if aborter != nil && abort {
		if err := aborter.Abort(); errors.Is(err, errors.ErrUnsupported) {
			c.settings.Logger.Debug("ccl: the backend cannot abort", "rank", c.at.Rank)
		} else if err != nil {
			c.settings.Logger.Warn("ccl: cannot abort the backend's communicator", "rank", c.at.Rank, "error", err)
		} else {
			c.mu.Lock()
			c.failure.unfinished = false
			c.mu.Unlock()
		}
	}
	close(c.settled)
}

// look examines the running job, and returns how soon to look again.
func (c *Comm) look(v *vigil) time.Duration {
	next := tick
	if c.settings.Timeout > 0 {
		next = min(next, c.settings.Timeout/2)
	}
	j := c.running
	if j == nil && !c.jobs.empty() && c.jobs.all()[0].state == submitting {
		j = c.jobs.all()[0]
	}
	if j == nil || c.failure.cause != nil {
		return next
	}
	if v.start != j.start {
		*v = vigil{start: j.start, seen: time.Now(), nextAsk: tick}
	}
	// The recorder's clock is the more exact, but only the runtime's follows testing/synctest.
	age, slow := max(recorder.Now()-j.start, time.Since(v.seen)), slowAfter
	if err := c.overdue(j.ctx, age); err != nil {
		c.breakLocked(err, untold)
		return next
	}
	if deadline, has := j.ctx.Deadline(); has {
		slow = min(slow, (age+time.Until(deadline))/2)
	} else if limit := c.settings.Timeout; limit > 0 {
		slow, next = min(slow, limit/2), min(next, limit-age)
	}
	switch {
	case j != c.running:
	case !v.logged && age >= slow:
		v.logged = true
		late, text := c.stragglers(j)
		c.mu.Unlock()
		c.settings.Logger.Warn("ccl: slow call", "rank", c.at.Rank, "waited", age.Round(time.Millisecond), "late", late, "detail", text)
		c.mu.Lock()
		return 0
	case j.Messages > 0 && age >= v.nextAsk:
		v.nextAsk = age + min(age, slowAfter)
		c.findDeadlock(j)
		return 0
	case !v.logged:
		next = min(next, slow-age)
	}
	return next
}
