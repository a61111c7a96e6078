// Package poll paces a loop that asks a device whether it has finished. Vendors' own waits cannot be cancelled.
package poll

import (
	"context"
	"runtime"
	"time"
)

const (
	spin         = 200 * time.Microsecond // covers a small collective
	share        = 16                     // a sleep adds at most this fraction to the wait so far
	longestSleep = 5 * time.Millisecond
)

// Waiter paces one wait. Its zero value is ready, and it does not allocate.
//
//	var w poll.Waiter
//	for !done() {
//		if err := w.Pause(ctx); err != nil {
//			return err
//		}
//	}
type Waiter struct{ start time.Time }

// Pause returns ctx's error if it has ended. Otherwise it yields at first, and later sleeps for longer and longer.
func (w *Waiter) Pause(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if w.start.IsZero() {
		w.start = time.Now()
	}
	if waited := time.Since(w.start); waited < spin {
		runtime.Gosched()
	} else {
		sleep(min(waited/share, longestSleep))
	}
	return nil
}
