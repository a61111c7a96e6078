package engine

import (
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/kernel"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// bell wakes a sleeping rank. The sleeper says whom it awaits, looks once more for what it needs, and sleeps;
// whoever provides something does so first and rings afterwards. So no wake-up is lost.
type bell struct {
	awaits *atomic.Uint32 // 0 while awake; otherwise anyone, or 1 + the awaited rank's place on the host
	signal chan struct{}  // nil where ringers may be in other processes, and awaits is a futex
}

const anyone = math.MaxUint32

// ring wakes the rank if it awaits from.
func (b *bell) ring(from int) {
	if awaits := b.awaits.Load(); awaits != 0 {
		b.wakeIf(awaits == anyone || awaits == uint32(from)+1)
	}
}

// wake wakes the rank whomever it awaits.
func (b *bell) wake() { b.wakeIf(b.awaits.Load() != 0) }

func (b *bell) wakeIf(wanted bool) {
	switch {
	case !wanted || b.awaits.Swap(0) == 0:
	case b.signal == nil:
		shm.Wake(b.awaits)
	default:
		select {
		case b.signal <- struct{}{}:
		default:
		}
	}
}

const (
	goschedEvery = 32
	spinPolls    = 64                     // polls of a word before the first yield
	awakeLimit   = 200 * time.Microsecond // how long a rank keeps yielding before it sleeps
	hoggedYield  = time.Millisecond       // a yield this long went to work that does not yield back
	shyFactor    = 32                     // the rank then does without yields for this many times as long
	shyPerCore   = 4                      // with more ranks on a core, long yields go to them, and sleeping costs more
	shyLimit     = 20 * time.Microsecond  // and meanwhile spins for this long before it sleeps
	maxYields    = 4096                   // in case the clock stands still, as under testing/synctest
	napLimit     = 500 * time.Millisecond // how long it sleeps before it doubts the route to its peers
)

// waiter is how a rank passes the time: it spins, then yields its core, then sleeps.
type waiter struct {
	bell     *bell
	crowded  bool // the host has more ranks than cores, so spinning only delays the awaited one
	gosched  bool // what is awaited may come from a goroutine of this process
	threads  bool // or from another process
	elbow    elbow
	perCore  int // ranks that take turns for each core, which makes every yield that much longer
	shyUntil time.Duration
	timer    *time.Timer

	// A futex cannot wait for a context too, so the latest context is set up to ring the bell.
	watched <-chan struct{}
	unwatch func() bool
	mu      sync.Mutex
	closed  bool
}

// patience tracks one wait.
type patience struct {
	yields int
	since  time.Duration
}

// yield gives way once. It returns false instead when it is time to sleep.
func (w *waiter) yield(p *patience) bool {
	before := recorder.Now()
	if p.yields++; p.yields == 1 {
		p.since = before
	}
	switch waited := before - p.since; {
	case p.yields > maxYields || waited > awakeLimit*time.Duration(w.perCore):
		return false
	case before < w.shyUntil:
		return !w.crowded && waited < shyLimit
	}
	// A goroutine that yields tends to wake on another core, so it does so seldom while there are enough.
	if w.gosched && (w.crowded || p.yields%goschedEvery == 0) {
		runtime.Gosched()
	}
	if w.threads || !w.crowded {
		shm.Yield()
	}
	now := recorder.Now()
	if took := now - before; took > hoggedYield && w.perCore <= shyPerCore {
		// Other work keeps the core for its whole time slice, whereas a sleeper gets it back as soon as it is woken.
		w.shyUntil = now + min(took*shyFactor, time.Second)
	} else if !w.crowded {
		w.elbow.yielded(took, now)
	}
	return true
}

// relyOnGoroutines makes the rank give way at once, since helper goroutines do its I/O and need the core.
func (w *waiter) relyOnGoroutines() { w.gosched, w.crowded = true, true }

// until waits for another rank to store want in word. awaits says which, as in a bell.
func (w *waiter) until(ctx context.Context, word *atomic.Uint32, want, awaits uint32) error {
	var p patience
	for {
		if !w.crowded {
			for range spinPolls {
				if word.Load() == want {
					return nil
				}
				kernel.Pause()
			}
		}
		if !w.yield(&p) {
			break
		}
		if word.Load() == want {
			return nil
		}
	}
	defer w.bell.awaits.Store(0)
	for {
		w.bell.awaits.Store(awaits)
		if word.Load() == want {
			return nil
		}
		if _, err := w.sleep(ctx, awaits); err != nil && word.Load() != want {
			return err
		}
	}
}

// sleep blocks until the bell rings, ctx ends or napLimit passes. The caller has stored awaits in the bell.
func (w *waiter) sleep(ctx context.Context, awaits uint32) (timedOut bool, err error) {
	if w.bell.signal == nil {
		w.watch(ctx)
		if ctx.Err() == nil {
			timedOut = shm.Sleep(w.bell.awaits, awaits, napLimit)
		}
		return timedOut, ctx.Err()
	}
	if w.timer == nil {
		w.timer = time.NewTimer(napLimit)
	}
	w.timer.Reset(napLimit)
	select {
	case <-w.bell.signal:
	case <-ctx.Done():
	case <-w.timer.C:
		timedOut = true
	}
	w.timer.Stop()
	return timedOut, ctx.Err()
}

func (w *waiter) watch(ctx context.Context) {
	if ctx.Done() == w.watched {
		return
	}
	if w.unwatch != nil {
		w.unwatch()
	}
	w.watched = ctx.Done()
	w.unwatch = context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.closed {
			w.bell.wake()
		}
	})
}

// close ends all use of the bell, whose memory is about to go.
func (w *waiter) close() {
	if w.unwatch != nil {
		w.unwatch()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
}
