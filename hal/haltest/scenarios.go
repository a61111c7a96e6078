package haltest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/tool/verify"
)

// A scenario is a job that checks how calls wait or fail. None depends on how soon anything happens.
type scenario struct {
	name      string
	ranks     int
	unchecked bool // ranks do not compare calls, so that it is the backend that waits
	act       func(ctx context.Context, a *actor) error
}

var scenarios = []scenario{
	{name: "barrier", ranks: 3, act: barrierWaits},
	{name: "child-outlives-parent", ranks: 2, act: childOutlivesParent},
	{name: "mismatch-count", ranks: 3, act: mismatchedCount},
	{name: "mismatch-collective", ranks: 2, act: mismatchedCollective},
	{name: "mismatch-skipped", ranks: 2, act: skippedCall},
	{name: "deadline", ranks: 2, act: deadline},
	{name: "cancel", ranks: 2, act: cancelled},
	{name: "peer-left", ranks: 3, act: peerLeft},
	{name: "close", ranks: 2, act: closedMeanwhile},
	{name: "cancel-unchecked", ranks: 2, unchecked: true, act: cancelled},
}

// moment is long enough that a call has usually begun to wait. The outcome is the same if it has not.
const moment = 10 * time.Millisecond

// An actor is one rank of a scenario.
type actor struct {
	*ccl.Comm
	*stage
	baseline verify.Case
}

// A stage is what the ranks of a scenario share, apart from the backend.
type stage struct {
	arrived atomic.Int32
	first   chan struct{} // closed when rank 0 has acted
}

func (s *subject) play(ctx context.Context, sc scenario) error {
	if sc.unchecked && s.watch.cannotStop.Load() {
		return nil // it would leave the device waiting, as the backend is allowed to
	}
	var (
		found       violations
		ready, done sync.WaitGroup
		played      atomic.Bool
		st          = &stage{first: make(chan struct{})}
	)
	ready.Add(sc.ranks)
	done.Add(sc.ranks)
	rank := func(ctx context.Context, c *ccl.Comm) {
		baseline, err := verify.Baseline(ctx, c)
		ready.Done()
		ready.Wait()
		if err == nil {
			err = sc.act(ctx, &actor{c, st, baseline})
		}
		if err != nil {
			found.add(fmt.Errorf("rank %d: %w", c.Rank(), err))
		}
		if c.Rank() == 0 {
			close(st.first)
		}
		// Leaving early would be a second fault.
		done.Done()
		done.Wait()
		played.Store(true)
	}

	ended := make(chan error, 1)
	go func() {
		ended <- ccl.Run(ctx, sc.ranks, func(ctx context.Context, c *ccl.Comm) error {
			rank(ctx, c)
			return nil
		}, append(slices.Clone(s.opts), ccl.WithCheck(!sc.unchecked))...)
	}()
	limit := s.timeout()
	select {
	case err := <-ended:
		if played.Load() && s.watch.cannotStop.Load() {
			err = nil // Close may fail after a failure
		}
		return errors.Join(found.err(), err)
	case <-time.After(limit):
		return errors.Join(found.err(), fmt.Errorf("a call or Close has not returned after %v", limit))
	}
}

// timeout is how long a scenario may take: longer than any one call, so that a call's own error comes first.
func (s *subject) timeout() time.Duration {
	settings, err := config.Load(os.Getenv, s.opts...)
	if err != nil || settings.Timeout == 0 {
		return patience
	}
	return 2 * settings.Timeout
}

func (a *actor) last() bool { return a.Rank() == a.Size()-1 }

// run does a case on c and checks the values.
func run(ctx context.Context, c *ccl.Comm, cs verify.Case) error {
	trials, err := verify.NewWorkspace(c).Load(context.WithoutCancel(ctx), cs)
	if err != nil {
		return err
	}
	if err := trials[0].Do(ctx); err != nil {
		return err
	}
	wrong, err := trials[0].Inspect(ctx)
	if wrong.Count > 0 {
		return fmt.Errorf("%v: %s", cs, wrong.Example)
	}
	return err
}

func (a *actor) allReduce(ctx context.Context) error { return run(ctx, a.Comm, a.baseline) }

// broke checks that err is cause, blames those peers if any are given, and has broken the communicator.
func (a *actor) broke(ctx context.Context, err, cause error, peers ...int) error {
	var detail *ccl.Error
	switch {
	case err == nil:
		return fmt.Errorf("the call succeeded, want %w", cause)
	case !errors.Is(err, cause):
		return fmt.Errorf("got %w, want %w", err, cause)
	case !errors.As(err, &detail) || detail.Rank != a.Rank() || detail.Backend != a.Backend() || detail.Op == "":
		return fmt.Errorf("not a *ccl.Error with the operation, this rank and this backend: %w", err)
	case peers != nil && !slices.Equal(detail.Peers, peers):
		return fmt.Errorf("the peers are %v, want %v: %w", detail.Peers, peers, err)
	}
	if next := a.allReduce(ctx); !errors.Is(next, ccl.ErrAborted) || !errors.Is(next, cause) {
		return fmt.Errorf("the next call gave %s, want ErrAborted wrapping %w", fmt.Sprint(next), cause)
	}
	return nil
}

func barrierWaits(ctx context.Context, a *actor) error {
	if a.last() {
		time.Sleep(2 * moment)
	}
	a.arrived.Add(1)
	switch err := a.Barrier(ctx); {
	case errors.Is(err, ccl.ErrUnsupported):
		return nil
	case err != nil:
		return err
	case int(a.arrived.Load()) < a.Size():
		return errors.New("left the barrier before every rank had entered it")
	}
	return nil
}

func childOutlivesParent(ctx context.Context, a *actor) error {
	child, err := a.Split(ctx, 0, 0)
	if errors.Is(err, ccl.ErrUnsupported) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(a.Close(), run(ctx, child, a.baseline), child.Close())
}

func mismatchedCount(ctx context.Context, a *actor) error {
	cs := a.baseline
	if a.last() {
		cs.Count++
	}
	return a.broke(ctx, run(ctx, a.Comm, cs), ccl.ErrMismatch)
}

func mismatchedCollective(ctx context.Context, a *actor) error {
	var b ccl.Batch
	b.Barrier()
	if _, err := a.Check(&b); errors.Is(err, ccl.ErrUnsupported) {
		return nil
	}
	if a.last() {
		return a.broke(ctx, a.Barrier(ctx), ccl.ErrMismatch)
	}
	return a.broke(ctx, a.allReduce(ctx), ccl.ErrMismatch)
}

// skippedCall has one rank refused, whose next call must not pair with the others' first.
func skippedCall(ctx context.Context, a *actor) error {
	if a.last() {
		if err := a.Broadcast(ctx, ccl.Buffer{}, -1); !errors.Is(err, ccl.ErrInvalid) {
			return fmt.Errorf("root -1 gave %s, want ErrInvalid", fmt.Sprint(err))
		}
	}
	return a.broke(ctx, a.allReduce(ctx), ccl.ErrMismatch)
}

func deadline(ctx context.Context, a *actor) error {
	if a.Rank() != 0 {
		return a.afterFirstGaveUp(ctx)
	}
	short, cancel := context.WithTimeout(ctx, moment)
	defer cancel()
	return a.broke(ctx, a.allReduce(short), context.DeadlineExceeded, 1)
}

func cancelled(ctx context.Context, a *actor) error {
	if a.Rank() != 0 {
		return a.afterFirstGaveUp(ctx)
	}
	short, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(moment, cancel).Stop()
	return a.broke(ctx, a.allReduce(short), context.Canceled, 1)
}

// afterFirstGaveUp arrives too late. One call may still complete, from what rank 0 sent before it gave up.
func (a *actor) afterFirstGaveUp(ctx context.Context) error {
	<-a.first
	err := a.allReduce(ctx)
	if err == nil {
		err = a.allReduce(ctx)
	}
	return a.broke(ctx, err, ccl.ErrPeer, 0)
}

func peerLeft(ctx context.Context, a *actor) error {
	if a.last() {
		return a.Close()
	}
	return a.broke(ctx, a.allReduce(ctx), ccl.ErrPeer, a.Size()-1)
}

func closedMeanwhile(ctx context.Context, a *actor) error {
	if a.Rank() != 0 {
		return nil
	}
	closed := make(chan error, 1)
	time.AfterFunc(moment, func() { closed <- a.Close() })
	err := a.broke(ctx, a.allReduce(ctx), ccl.ErrAborted)
	return errors.Join(err, <-closed, a.Close())
}
