package haltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/tool/verify"
)

// A scenario is a job that checks how calls wait or fail. None fails because the machine is slow.
type scenario struct {
	name      string
	ranks     int
	unchecked bool // ranks do not compare calls first, which is itself a barrier
	inBackend bool // rank 0's call is to fail while it waits in the backend
	act       func(ctx context.Context, a *actor) error
}

// An actor is one rank of a scenario.
type actor struct {
	*ccl.Comm
	*stage
	baseline verify.Case
}

// A stage is what the ranks of a scenario share, apart from the backend.
type stage struct {
	moment  time.Duration // long enough that a call has usually begun to wait
	submits *atomic.Int64 // rank 0's batches; nil unless the scenario is inBackend
	arrived atomic.Int32
	waiting chan struct{} // closed when rank 0's call waits
	first   chan struct{} // closed when rank 0 has acted
}

// errTooSoon says that a fault came before the call had begun to wait.
var errTooSoon = errors.New("the call failed before it began to wait")

// play runs sc, and again at a slower pace for as long as its fault comes too soon.
func (s *subject) play(ctx context.Context, sc scenario) error {
	if sc.inBackend && s.watch.cannotStop.Load() {
		return fmt.Errorf("%w: it would leave work on a stream, and the backend cannot abort", errSkipped)
	}
	if sc.inBackend && s.watch.compared.Load() {
		return fmt.Errorf("%w: ranks always compare their calls first, so none waits in the backend", errSkipped)
	}
	defer s.watch.submits.Store(nil)
	for moment := s.moment; ; moment *= 4 {
		st := &stage{moment: moment, waiting: make(chan struct{}), first: make(chan struct{})}
		if sc.inBackend {
			st.submits = new(atomic.Int64)
		}
		s.watch.submits.Store(st.submits)
		if err := s.playOnce(ctx, sc, st); !errors.Is(err, errTooSoon) || moment > 10*time.Second {
			return err
		}
	}
}

func (s *subject) playOnce(ctx context.Context, sc scenario, st *stage) error {
	var (
		found, skipped violations
		ready, done    sync.WaitGroup
		played         atomic.Bool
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
		if errors.Is(err, errSkipped) {
			skipped.add(err)
		} else if err != nil {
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
	select {
	case err := <-ended:
		if played.Load() && s.watch.cannotStop.Load() {
			err = nil // Close may fail after a failure
		}
		if err := errors.Join(found.err(), err); err != nil {
			return err
		}
		return skipped.err()
	case <-s.after(s.limit):
		return errors.Join(found.err(), fmt.Errorf("a call or Close has not returned after %v", s.limit))
	}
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

// skipIfRefused turns a refusal, which is no violation, into a skip.
func skipIfRefused(err error) error {
	if errors.Is(err, ccl.ErrUnsupported) {
		return fmt.Errorf("%w: %w", errSkipped, err)
	}
	return err
}
