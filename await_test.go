package ccl_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

func TestErrAndBrokenShowAFailureWithoutACall(t *testing.T) {
	onEach(t, paths, func(t *testing.T, p path) {
		sound := newBarrier(2)
		p.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			assert.NoError(t, c.Err())
			select {
			case <-c.Broken():
				t.Error("a sound communicator is broken")
			default:
			}
			if sound.wait(ctx); c.Rank() == 1 {
				c.Abort(errors.New("out of memory"))
				assert.ErrorIs(t, stayAway(c), ccl.ErrAborted)
				return nil
			}
			for _, err := range []error{stayAway(c), c.Err(), c.Barrier(ctx)} {
				assert.ErrorIs(t, err, ccl.ErrPeer)
				assert.NotErrorIs(t, err, ccl.ErrAborted)
				assert.ErrorContains(t, err, "out of memory")
			}
			assert.ErrorIs(t, c.Err(), ccl.ErrAborted)
			return nil
		})
	})
	assert.ErrorIs(t, stayAway(nil), ccl.ErrInvalid)
	require.NoError(t, goroutines.run(1, func(_ context.Context, c *ccl.Comm) error {
		assert.NoError(t, c.Close())
		assert.ErrorIs(t, stayAway(c), ccl.ErrAborted)
		return nil
	}))
}

func TestAwaitIsLimitedOnlyOnceRootHasEntered(t *testing.T) {
	const limit = 500 * time.Millisecond
	strict := path{name: "AIV", options: []ccl.Option{ccl.WithProduct("atlas-a2"), ccl.WithMode("AIV"), ccl.WithPolicy("strict")}}
	onEach(t, []path{goroutines, twoHosts, strict}, func(t *testing.T, p path) {
		errs := p.outcomes(t, 3, func(ctx context.Context, c *ccl.Comm) error {
			assert.ErrorIs(t, c.Await(ctx, 3), ccl.ErrInvalid)
			first := ccl.LimitCalls(ctx, limit/5)
			if c.Rank() == 1 {
				time.Sleep(limit)
				first = ctx
			}
			assert.NoError(t, c.Await(first, 1))
			if stats := c.Stats(); c.Rank() != 1 && assert.Len(t, stats, 1) {
				assert.Zero(t, stats[0].Time)
			}
			if c.Rank() == 2 {
				return stayAway(c)
			}
			return c.Await(ccl.LimitCalls(ctx, limit), 1)
		})
		assert.ErrorIs(t, errs[0], ccl.ErrPeer)
		assert.ErrorIs(t, errs[1], context.DeadlineExceeded)
		assert.ErrorContains(t, errs[1], "rank 2 had not entered Await(root 1)")
		assert.Equal(t, []int{2}, peersOf(t, errs[0]))
	})
}

func TestAwaitAndOnHostPairOnlyWithTheirLike(t *testing.T) {
	onEach(t, []path{goroutines, asProduct}, func(t *testing.T, p path) {
		for text, call := range map[string]rankFunc{
			"Await(root 1)": func(ctx context.Context, c *ccl.Comm) error { return c.Await(ctx, c.Rank()) },
			"on the host": func(ctx context.Context, c *ccl.Comm) error {
				return []*ccl.Comm{c, c.OnHost()}[c.Rank()].AllReduce(ctx, floats(2), floats(2), ccl.Sum)
			},
		} {
			errs := p.outcomes(t, 2, call)
			assert.ErrorIs(t, errs[0], ccl.ErrMismatch)
			assert.ErrorIs(t, errs[1], ccl.ErrMismatch)
			assert.ErrorContains(t, errors.Join(errs...), text)
		}
	})
}

func TestOnHostHasWhatTheProductLacks(t *testing.T) {
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		x := []float64{1.5}
		assert.ErrorIs(t, c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum), ccl.ErrUnsupported)
		assert.NoError(t, c.OnHost().AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum))
		assert.Equal(t, 3.0, x[0])
		device, err := c.Alloc(1, ccl.Float32)
		assert.ErrorIs(t, c.OnHost().Broadcast(ctx, device, 0), ccl.ErrInvalid)
		return err
	}, ccl.WithProduct("atlas-a2"), ccl.WithPolicy("strict")))
}

func TestSplitIsNotJudgedAsABarrier(t *testing.T) {
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		_, err := c.Split(ctx, 0, 0)
		return err
	}, ccl.WithProduct("atlas-a2"), ccl.WithMode("AIV"), ccl.WithPolicy("strict")))
}

// Rank 0 has a collective waiting for rank 1, and a second goroutine then starts another.
func TestAStartThatRacesIsRefused(t *testing.T) {
	var barrier ccl.Batch
	barrier.Barrier()
	for name, tt := range map[string]struct {
		label            bool
		awaitedByStarter bool
		refused          bool
	}{
		"each goroutine awaits its own": {awaitedByStarter: true, refused: true},
		"with labels":                   {awaitedByStarter: true, label: true},
		"a third goroutine awaits":      {},
	} {
		started := make(chan struct{})
		require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
			if tt.label {
				ctx = ccl.LabelCalls(ctx, "x")
			}
			if c.Rank() == 1 {
				if <-started; tt.refused {
					return c.Barrier(ctx)
				}
				return errors.Join(c.Barrier(ctx), c.Barrier(ctx))
			}
			first, second := c.Start(ctx, &barrier), make(chan *ccl.Work)
			if tt.awaitedByStarter {
				first.Done()
			}
			go func() {
				first.Done()
				second <- c.Start(ctx, &barrier)
			}()
			work := <-second
			if close(started); tt.refused {
				assert.ErrorIs(t, work.Wait(), ccl.ErrInvalid)
				assert.ErrorContains(t, work.Wait(), "package serve")
				return first.Wait()
			}
			return errors.Join(first.Wait(), work.Wait())
		}), name)
	}
}

// Each rank lets another request in first, and refuses the second. The two that got in must not be added together.
func TestARaceFailsTheCallThatGotIn(t *testing.T) {
	for name, sum := range map[string]func(context.Context, *ccl.Comm) error{
		"Start":    func(ctx context.Context, c *ccl.Comm) error { return startSum(ctx, c, floats(1)).Wait() },
		"blocking": func(ctx context.Context, c *ccl.Comm) error { return c.AllReduce(ctx, floats(1), floats(1), ccl.Sum) },
	} {
		refused := make(chan struct{})
		errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				<-refused
				return sum(ctx, c)
			}
			calls := make(chan error)
			if name == "Start" { // the first is awaited before the second begins
				first := startSum(ctx, c, floats(1))
				first.Done()
				go func() { calls <- first.Wait() }()
			} else {
				go func() { calls <- sum(ctx, c) }()
			}
			go func() { calls <- sum(ctx, c) }()
			err := <-calls
			close(refused)
			return errors.Join(err, <-calls)
		})
		assert.ErrorIs(t, errs[0], ccl.ErrInvalid, name)
		assert.ErrorIs(t, errs[0], ccl.ErrMismatch, name)
		assert.ErrorContains(t, errs[0], "might belong to another request", name)
	}
}
