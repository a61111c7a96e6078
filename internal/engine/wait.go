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

// notifier wakes a sleeping rank. The sleeper says whom it awaits, looks once more for what it needs, and sleeps;
// whoever provides something does so first and notifies afterwards. So no wake-up is lost.
type notifier struct {
	awaits *atomic.Uint32 // 0 while awake; otherwise anyone, or 1 + the awaited rank's place on the host
	signal chan struct{}  // nil where wakers may be in other processes, and awaits is a futex
}

const anyone = math.MaxUint32

// notify wakes the rank if it awaits from.
func (b *notifier) notify(from int) {
	if awaits := b.awaits.Load(); awaits != 0 {
		b.wakeIf(awaits == anyone || awaits == uint32(from)+1)
	}
}

// wake wakes the rank whomever it awaits.
func (b *notifier) wake() { b.wakeIf(b.awaits.Load() != 0) }

func (b *notifier) wakeIf(wanted bool) {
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
	goschedEvery   = 32
	spinPolls      = 64                     // polls of a word before the first yield
	awakeLimit     = 200 * time.Microsecond // how long a rank keeps yielding before it sleeps
	throttledLimit = 5 * time.Microsecond   // the same under a quota: about what a sleep costs
	slowYield      = time.Millisecond       // a yield this long went to work that does not yield back
	noYieldFactor  = 32                     // the rank then does without yields for this many times as long
	noYieldPerCore = 4                      // with more ranks on a core, long yields go to them, and sleeping costs more
	noYieldSpin    = 20 * time.Microsecond  // and meanwhile spins for this long before it sleeps
	maxYields      = 4096                   // in case the clock stands still, as under testing/synctest
	sleepLimit     = 500 * time.Millisecond // how long it sleeps before it doubts the route to its peers
)

// waiter is how a rank passes the time: it spins, then yields its core, then sleeps.
type waiter struct {
	notifier       *notifier
	oversubscribed bool // the host has more ranks than cores, so spinning only delays the awaited one
	throttled      bool // the ranks exceed a cgroup's quota, which a yield to nobody uses up as spinning does
	gosched        bool // what is awaited may come from a goroutine of this process
	threads        bool // or from another process
	migrator       coreMigrator
	perCore        int // ranks that take turns for each core, which makes every yield that much longer
	noYieldUntil   time.Duration
	timer          *time.Timer

	// A futex cannot wait for a context too, so the latest context is set up to wake the rank.
	watched <-chan struct{}
	unwatch func() bool
	mu      sync.Mutex
	closed  bool
}

// backoff tracks one wait.
type backoff struct {
	yields int
	since  time.Duration
}

// yield gives way once. It returns false instead when it is time to sleep.
func (w *waiter) yield(p *backoff) bool {
	before := recorder.Now()
	if p.yields++; p.yields == 1 {
		p.since = before
	}
	switch waited := before - p.since; {
	case p.yields > maxYields || waited > awakeLimit*time.Duration(w.perCore) || w.throttled && waited > throttledLimit:
		return false
	case before < w.noYieldUntil:
		return !w.oversubscribed && waited < noYieldSpin
	}
	// A goroutine that yields tends to wake on another core, so it does so seldom while there are enough.
	if w.gosched && (w.oversubscribed || p.yields%goschedEvery == 0) {
		runtime.Gosched()
	}
	if w.threads || !w.oversubscribed {
		shm.Yield()
	}
	now := recorder.Now()
	if took := now - before; took > slowYield && w.perCore <= noYieldPerCore {
		// Other work keeps the core for its whole time slice, whereas a sleeper gets it back as soon as it is woken.
		w.noYieldUntil = now + min(took*noYieldFactor, time.Second)
	} else if !w.oversubscribed {
		w.migrator.yielded(took, now)
	}
	return true
}

// Wake implements transport.Waiter.
func (w *waiter) Wake() { w.notifier.wake() }

// RelyOnGoroutines makes the rank give way at once, since helper goroutines do its I/O and need the core.
func (w *waiter) RelyOnGoroutines() { w.gosched, w.oversubscribed = true, true }

// until waits for another rank to store want in word. awaits says which, as in a notifier.
func (w *waiter) until(ctx context.Context, word *atomic.Uint32, want, awaits uint32) error {
	var p backoff
	for {
		if !w.oversubscribed {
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
	defer w.notifier.awaits.Store(0)
	for {
		w.notifier.awaits.Store(awaits)
		if word.Load() == want {
			return nil
		}
		if _, err := w.sleep(ctx, awaits); err != nil && word.Load() != want {
			return err
		}
	}
}

// sleep blocks until the rank is woken, ctx ends or sleepLimit passes. The caller has stored awaits in the notifier.
func (w *waiter) sleep(ctx context.Context, awaits uint32) (timedOut bool, err error) {
	if w.notifier.signal == nil {
		w.watch(ctx)
		if ctx.Err() == nil {
			timedOut = shm.Sleep(w.notifier.awaits, awaits, sleepLimit)
		}
		return timedOut, ctx.Err()
	}
	if w.timer == nil {
		w.timer = time.NewTimer(sleepLimit)
	}
	w.timer.Reset(sleepLimit)
	select {
	case <-w.notifier.signal:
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
			w.notifier.wake()
		}
	})
}

// close ends all use of the notifier, whose memory is about to go.
func (w *waiter) close() {
	if w.unwatch != nil {
		w.unwatch()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
}
