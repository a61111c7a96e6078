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

// Until calls done until that returns true, or returns ctx's error once it has ended. Between the calls it yields at
// first, and later sleeps for longer and longer. It does not allocate.
func Until(ctx context.Context, done func() bool) error {
	var start time.Time
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if start.IsZero() {
			start = time.Now()
		}
		pause(time.Since(start))
	}
	return nil
}

func pause(waited time.Duration) {
	if waited < spin {
		runtime.Gosched()
	} else {
		sleep(min(waited/share, longestSleep))
	}
}
