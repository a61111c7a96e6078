package perf

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/tool/verify"
)

// Blocking says when the timed calls are waited for. Its values are those of nccl-tests' -z.
type Blocking int

// The ways to wait.
const (
	AtTheEnd       Blocking = iota // once, where calls can be left on a stream
	TimedBarrier                   // after each, and then a barrier
	AfterEach                      // after each
	UntimedBarrier                 // after each, and then a barrier that is left out of the time
)

// Average says whose time is reported. Its values are those of nccl-tests' -a.
type Average int

// The choices.
const (
	RankZero Average = iota
	Mean
	Fastest
	Slowest
)

func (a Average) of(times []int64) int64 {
	switch a {
	case RankZero:
		return times[0]
	case Fastest:
		return slices.Min(times)
	case Slowest:
		return slices.Max(times)
	default:
		var sum int64
		for _, t := range times {
			sum += t
		}
		return sum / int64(len(times))
	}
}

// over returns the average of all ranks' times.
func (a Average) over(ctx context.Context, c *ccl.Comm, own time.Duration) (time.Duration, error) {
	all := make([]int64, c.Size())
	err := c.OnHost().AllGather(ctx, ccl.Slice(all), ccl.Slice([]int64{int64(own)}))
	return time.Duration(a.of(all)), err
}

// maxQueued bounds the iterations that are on the stream at once, and so the memory of a long run.
const maxQueued = 8192

// A loop makes the iterations of one case.
type loop struct {
	comm     *ccl.Comm
	trials   []*verify.Trial // the calls of one iteration
	batch    ccl.Batch       // of all trials
	blocking Blocking
	queued   bool // iterations are left on the stream
	timeout  time.Duration
}

func newLoop(c *ccl.Comm, cfg Config, trials []*verify.Trial) *loop {
	l := &loop{comm: c, trials: trials, blocking: cfg.Blocking, queued: cfg.queues(), timeout: cfg.Timeout}
	for _, t := range trials {
		t.Add(&l.batch)
	}
	return l
}

// run makes n iterations. It returns the time until the last was issued, and until it was complete.
func (l *loop) run(ctx context.Context, n int) (issued, complete time.Duration, err error) {
	if l.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	}
	if l.queued {
		return l.enqueue(ctx, n)
	}
	complete, err = l.block(ctx, n)
	return complete, complete, err
}

func (l *loop) enqueue(ctx context.Context, n int) (issued, complete time.Duration, err error) {
	var last, earlier *ccl.Work
	start := time.Now()
	for i := range n {
		if last, err = l.comm.Enqueue(ctx, 0, &l.batch); err != nil {
			return 0, 0, err
		}
		if i%(maxQueued/2) != 0 {
			continue
		}
		if earlier != nil {
			if err := earlier.Wait(); err != nil {
				return 0, 0, err
			}
		}
		earlier = last
	}
	issued = time.Since(start)
	err = last.Wait() // it fails if any before it did
	return issued, time.Since(start), err
}

func (l *loop) block(ctx context.Context, n int) (time.Duration, error) {
	var untimed time.Duration
	start := time.Now()
	for range n {
		var err error
		if len(l.trials) == 1 {
			err = l.trials[0].Do(ctx)
		} else {
			err = l.comm.Do(ctx, &l.batch)
		}
		switch {
		case err != nil:
		case l.blocking == TimedBarrier:
			err = barrier(ctx, l.comm)
		case l.blocking == UntimedBarrier:
			paused := time.Now()
			err = barrier(ctx, l.comm)
			untimed += time.Since(paused)
		}
		if err != nil {
			return 0, err
		}
	}
	return time.Since(start) - untimed, nil
}

// check makes one iteration on fresh inputs, and returns the number of wrong elements.
func (l *loop) check(ctx context.Context) (wrong int, err error) {
	for _, t := range l.trials {
		if err := t.Refill(ctx); err != nil {
			return 0, err
		}
	}
	if _, _, err := l.run(ctx, 1); err != nil {
		return 0, err
	}
	for _, t := range l.trials {
		found, err := t.Inspect(ctx)
		if err != nil {
			return 0, err
		}
		wrong += found.Count
	}
	return wrong, nil
}

// barrier is no error on a communicator that has none.
func barrier(ctx context.Context, c *ccl.Comm) error {
	if err := c.Barrier(ctx); !errors.Is(err, ccl.ErrUnsupported) {
		return err
	}
	return nil
}
