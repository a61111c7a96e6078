package elastic

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// liveness is what pings of a process have shown.
type liveness int32

const (
	unknown liveness = iota // it has not answered the latest ping
	answering
	silent // for a heartbeat: it is frozen or cut off
	dead
)

// A failureDetector keeps pinging the processes that it has been asked about, until stop. It is for one goroutine.
type failureDetector struct {
	ctx       context.Context
	cancel    context.CancelFunc
	heartbeat time.Duration
	seen      map[string]*atomic.Int32 // a liveness, by ID
	pinging   sync.WaitGroup
}

func newFailureDetector(ctx context.Context, heartbeat time.Duration) *failureDetector {
	d := &failureDetector{heartbeat: heartbeat, seen: map[string]*atomic.Int32{}}
	d.ctx, d.cancel = context.WithCancel(ctx)
	return d
}

func (d *failureDetector) stop() {
	d.cancel()
	d.pinging.Wait()
}

func (d *failureDetector) of(p peer) liveness {
	seen := d.seen[p.ID]
	if seen == nil {
		seen = new(atomic.Int32)
		d.seen[p.ID] = seen
		d.pinging.Go(func() { d.watch(p, seen) })
	}
	return liveness(seen.Load())
}

func (d *failureDetector) watch(p peer, seen *atomic.Int32) {
	const winsockRefused = syscall.Errno(10061)
	limit := d.heartbeat / 2
	var silence time.Duration
	for pace := newPace(5*time.Millisecond, min(limit, time.Second)); ; {
		began := time.Now()
		err := p.ping(d.ctx, limit, nil)
		switch {
		case err == nil:
			seen.Store(int32(answering))
		case errors.Is(err, errReplaced), errors.Is(err, syscall.ECONNREFUSED), runtime.GOOS == "windows" && errors.Is(err, winsockRefused):
			seen.Store(int32(dead))
			return
		case silence+min(time.Since(began), limit) >= d.heartbeat:
			seen.Store(int32(silent))
		default:
			seen.Store(int32(unknown))
		}
		if !pace.sleep(d.ctx) {
			return
		}
		// One round counts for no more than its limit, so that a pause of this process does not count against p.
		if silence += min(time.Since(began), limit); err == nil {
			silence = 0
		}
	}
}

// A pace spaces the rounds of a wait: closely at first, and by an eighth of the time so far later.
type pace struct {
	began       time.Time
	least, most time.Duration
}

func newPace(least, most time.Duration) pace { return pace{time.Now(), least, most} }

func (p pace) sleep(ctx context.Context) bool {
	return sleep(ctx, max(p.least, min(time.Since(p.began)/8, p.most)))
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
