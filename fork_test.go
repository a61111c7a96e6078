package ccl_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// forkedGrid returns a rank's row of a 2 by 2 grid, and its column on another queue.
func forkedGrid(ctx context.Context, t *testing.T, c *ccl.Comm) (row, column *ccl.Comm) {
	fork, err := c.Fork(ctx)
	assert.NoError(t, err)
	row, err = c.Split(ctx, c.Rank()/2, 0)
	assert.NoError(t, err)
	column, err = fork.Split(ctx, c.Rank()%2, 0)
	assert.NoError(t, errors.Join(err, fork.Close()))
	return row, column
}

func startSum(ctx context.Context, c *ccl.Comm, x ccl.Buffer) *ccl.Work {
	var b ccl.Batch
	b.AllReduce(x, x, ccl.Sum)
	return c.Start(ctx, &b)
}

func TestAForkOverlapsACallThatWaitsForALateRank(t *testing.T) {
	onEach(t, append(paths, asProduct), func(t *testing.T, p path) {
		firstRowDone := newBarrier(4)
		require.NoError(t, p.run(4, func(ctx context.Context, c *ccl.Comm) error {
			row, column := forkedGrid(ctx, t, c)
			defer row.Close()
			defer column.Close()
			gradient, err := c.Alloc(1, ccl.Int32)
			x := []int32{int32(c.Rank())}
			assert.NoError(t, errors.Join(err, c.Copy(ctx, gradient, ccl.Slice(x))))
			if c.Rank() >= 2 {
				firstRowDone.wait(ctx)
			}
			work := startSum(ctx, column, gradient)
			for range 3 {
				assert.NoError(t, row.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Max))
			}
			if assert.EqualValues(t, c.Rank()|1, x[0]); c.Rank() < 2 {
				firstRowDone.wait(ctx)
			}
			err = errors.Join(work.Wait(), c.Copy(ctx, ccl.Slice(x), gradient))
			assert.EqualValues(t, 2+2*(c.Rank()%2), x[0])
			return err
		}))
	})
}

func TestQueuesInDifferentOrdersAreAMismatch(t *testing.T) {
	onEach(t, []path{goroutines, shared, asProduct}, func(t *testing.T, p path) {
		for _, err := range p.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			fork, err := c.Fork(ctx)
			assert.NoError(t, err)
			defer fork.Close()
			both := []*ccl.Comm{c, fork}
			first, second := startSum(ctx, both[c.Rank()], floats(1)), startSum(ctx, both[1-c.Rank()], floats(1))
			return errors.Join(first.Wait(), second.Wait())
		}) {
			assert.ErrorIs(t, err, ccl.ErrMismatch)
			assert.Regexp(t, "on other queues|in one order", err)
		}
	})
}

// No two ranks share two communicators here, and yet one diagonal's order and the other's form a cycle.
func TestACycleOfQueuesIsAMismatch(t *testing.T) {
	message := func(ctx context.Context, row *ccl.Comm) *ccl.Work {
		var b ccl.Batch
		if row.Rank() == 0 {
			b.Send(floats(1), 1)
		} else {
			b.Recv(floats(1), 0)
		}
		return row.Start(ctx, &b)
	}
	sum := func(ctx context.Context, c *ccl.Comm) *ccl.Work { return startSum(ctx, c, floats(1)) }
	for name, tt := range map[string]struct {
		path     path
		inRow    func(context.Context, *ccl.Comm) *ccl.Work
		rowFirst []int
		blocking bool
		cycle    bool
	}{
		"collectives":       {goroutines, sum, []int{0, 3}, false, true},
		"messages":          {goroutines, message, []int{0, 3}, false, true},
		"blocking":          {shared, sum, []int{0, 3}, true, true},
		"no cycle":          {goroutines, sum, []int{0, 1}, false, false},
		"no cycle, message": {goroutines, message, []int{0}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := errors.Join(tt.path.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) (err error) {
				row, column := forkedGrid(ctx, t, c)
				defer row.Close()
				defer column.Close()
				calls := []func() *ccl.Work{func() *ccl.Work { return sum(ctx, column) }, func() *ccl.Work { return tt.inRow(ctx, row) }}
				if slices.Contains(tt.rowFirst, c.Rank()) {
					slices.Reverse(calls)
				}
				for round := 0; round < 20 && err == nil; round++ {
					first := calls[0]()
					if tt.blocking && first.Wait() != nil {
						return first.Wait()
					}
					err = errors.Join(calls[1]().Wait(), first.Wait())
				}
				return err
			})...)
			if tt.cycle {
				assert.ErrorIs(t, err, ccl.ErrMismatch)
			} else {
				assert.NoError(t, err)
			}
		})
	}
}

func TestForkPairsOnlyWithFork(t *testing.T) {
	for _, err := range goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) (err error) {
		if c.Rank() == 0 {
			_, err = c.Fork(ctx)
		} else {
			_, err = c.Split(ctx, 0, 0)
		}
		return err
	}) {
		assert.ErrorIs(t, err, ccl.ErrMismatch)
		assert.ErrorContains(t, err, "called Fork")
	}
}

// Ranks seldom learn of a failure at the same call, so they have made different numbers of calls on a fork that fails.
func TestTheOtherQueuesGoOnAfterAForkHasFailed(t *testing.T) {
	onEach(t, []path{goroutines, shared, asProduct}, func(t *testing.T, p path) {
		for _, shrink := range []bool{true, false} {
			err := errors.Join(p.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
				fork, err := c.Fork(ctx)
				assert.NoError(t, errors.Join(err, fork.Barrier(ctx), c.Barrier(ctx)))
				defer fork.Close()
				if c.Rank() == 0 {
					assert.ErrorIs(t, fork.Barrier(ccl.LimitCalls(ctx, time.Millisecond)), context.DeadlineExceeded)
				}
				assert.Error(t, stayAway(fork))
				if !shrink {
					return c.Barrier(ctx)
				}
				next, _, err := fork.Shrink(ctx)
				assert.NoError(t, err)
				defer next.Close()
				return errors.Join(c.Barrier(ctx), next.Barrier(ctx), c.Barrier(ctx))
			})...)
			if shrink {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, ccl.ErrMismatch)
				assert.ErrorContains(t, err, "needs Shrink")
			}
		}
	})
}
