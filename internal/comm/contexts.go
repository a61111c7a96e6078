package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl/internal/comm/health"
)

// contextWatch breaks the communicator if a context ends while a job is using it.
// It outlives the job, so that the next call with that context costs nothing.
type contextWatch struct {
	done  <-chan struct{}
	users int
	kept  bool // it is in contexts.kept
	stop  func() bool
	_     [128]byte // keeps another goroutine rank's watch off this cache line
}

// maxKept is how many unused watches are kept.
const maxKept = 4

// contexts are the watches of one communicator.
type contexts struct {
	latest *contextWatch
	all    map[<-chan struct{}]*contextWatch
	kept   []*contextWatch // oldest first; some may be in use again
}

// watchLocked counts one more job as using ctx, whose channel is done. If ctx has ended, it acts on that.
func (c *Comm) watchLocked(ctx context.Context, done <-chan struct{}) *contextWatch {
	s := &c.contexts
	if s.latest == nil || s.latest.done != done {
		if s.latest = s.all[done]; s.latest == nil {
			s.latest = c.newWatch(ctx)
			s.all[done] = s.latest
		}
	}
	s.latest.users++
	if ctx.Err() != nil {
		c.contextEnded(ctx)
		c.actLocked()
	}
	return s.latest
}

func (c *Comm) newWatch(ctx context.Context) *contextWatch {
	w := &contextWatch{done: ctx.Done()}
	w.stop = context.AfterFunc(ctx, func() {
		c.update(func() {
			if w.users > 0 {
				c.contextEnded(ctx)
			}
		})
	})
	return w
}

func (s *contexts) release(w *contextWatch) {
	if w.users--; w.users > 0 || w.kept {
		return
	}
	if w.kept, s.kept = true, append(s.kept, w); len(s.kept) <= maxKept {
		return
	}
	oldest := s.kept[0]
	if oldest.kept, s.kept = false, slices.Delete(s.kept, 0, 1); oldest.users == 0 {
		oldest.stop()
		delete(s.all, oldest.done)
		s.latest = w
	}
}

func (s *contexts) stop() {
	for _, w := range s.all {
		w.stop()
	}
}

func (c *Comm) contextEnded(ctx context.Context) {
	if r := c.runAborted(ctx); r != nil {
		c.health.RunFailed(r.Rank)
	} else {
		c.health.Expired(ctx.Done(), withCause(ctx, ctx.Err()))
	}
}

// expired returns the error with which a job of this age has run out of time, or nil.
func (c *Comm) expired(j *job, age time.Duration) error {
	ctx := j.ctx
	deadline, has := ctx.Deadline()
	due := has && !time.Now().Before(deadline)
	if due { // its own timer, which sets its cause, may be a moment behind
		select {
		case <-ctx.Done():
		case <-time.After(health.GracePeriod):
		}
	}
	switch {
	case c.runAborted(ctx) != nil:
	case ctx.Err() != nil:
		return withCause(ctx, ctx.Err())
	case due:
		return context.DeadlineExceeded
	}
	switch {
	case j.limit == 0 || age < j.limit:
		return nil
	case marksOf(ctx).limited:
		return marksOf(ctx).errLimit()
	}
	return health.ErrTimeout
}

// withCause adds the cause of ctx to an err that comes from its ending.
func withCause(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, cause) {
		return fmt.Errorf("%w (%w)", err, cause)
	}
	return err
}

// RunAborted is the cause with which Run ends the context of the other ranks when one has failed.
// To a call on one of that Run's communicators it means ErrPeer, not that its own caller gave up.
type RunAborted struct {
	Setup *Setup
	Rank  int
}

func (r *RunAborted) Error() string { return fmt.Sprintf("rank %d of this Run has failed", r.Rank) }

// runAborted returns the cause of ctx, if this rank's own Run has ended it.
func (r *rank) runAborted(ctx context.Context) *RunAborted {
	if aborted, is := errors.AsType[*RunAborted](context.Cause(ctx)); is && aborted.Setup == r.setup {
		return aborted
	}
	return nil
}
