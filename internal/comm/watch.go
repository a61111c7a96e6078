package comm

import (
	"context"
	"errors"
	"slices"
)

// watch breaks the communicator if a context ends while a job is using it.
// It outlives the job, so that the next call with that context costs nothing.
type watch struct {
	done  <-chan struct{}
	users int
	stop  func() bool
	_     [128]byte // keeps another goroutine rank's watch off this cache line
}

// idleWatches is how many unused watches are kept.
const idleWatches = 4

// watch counts one more job as using ctx, whose channel is done. If ctx has ended, it acts on that.
func (c *Comm) watch(ctx context.Context, done <-chan struct{}) *watch {
	var w *watch
	for _, known := range c.watches {
		if known.done == done {
			w = known
		}
	}
	if w == nil {
		w = c.newWatch(ctx, done)
	}
	w.users++
	if ctx.Err() != nil {
		c.contextEnded(ctx)
	}
	return w
}

func (c *Comm) newWatch(ctx context.Context, done <-chan struct{}) *watch {
	idle := 0
	for i, w := range slices.Backward(c.watches) {
		if w.users == 0 {
			if idle++; idle >= idleWatches {
				w.stop()
				c.watches = slices.Delete(c.watches, i, i+1)
			}
		}
	}
	w := &watch{done: done}
	w.stop = context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if w.users > 0 {
			c.contextEnded(ctx)
		}
	})
	c.watches = append(c.watches, w)
	return w
}

func (c *Comm) contextEnded(ctx context.Context) {
	var r *Release
	if errors.As(context.Cause(ctx), &r) {
		c.breakSoon(r.errorFor(c), told)
	} else {
		c.breakLocked(ctx.Err(), untold)
	}
}

// limit applies the timeout to a context without a deadline, and ignores a Release.
func (f *family) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if wasReleased(ctx) {
		ctx = context.WithoutCancel(ctx)
	}
	return Limit(ctx, f.settings.Timeout)
}
