package ccltest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// steps does a barrier and an all-reduce three times, and counts the calls that each rank completed.
func steps(completed []int) func(context.Context, *ccl.Comm) error {
	return func(ctx context.Context, c *ccl.Comm) error {
		x := ccl.Slice([]float32{1})
		for i := range 6 {
			var err error
			if i%2 == 0 {
				err = c.Barrier(ctx)
			} else {
				err = c.AllReduce(ctx, x, x, ccl.Sum)
			}
			if err != nil {
				return err
			}
			completed[c.Rank()]++
		}
		return nil
	}
}

func requireBlames(t *testing.T, err, cause error, rank int) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	var detail *ccl.Error
	require.ErrorAs(t, err, &detail)
	require.Equal(t, []int{rank}, detail.Peers)
}

func TestFailAndDie(t *testing.T) {
	for _, product := range []string{"", "nvidia", "atlas-a2"} {
		for _, tc := range []struct {
			fault     ccltest.Fault
			completed int
		}{
			{ccltest.Fault{Action: ccltest.Fail, Rank: 1, Call: 1}, 0},
			{ccltest.Fault{Action: ccltest.Fail, Rank: 0, Call: 2, Op: "AllReduce"}, 3},
			{ccltest.Fault{Action: ccltest.Die, Rank: 2, Call: 3}, 2},
			{ccltest.Fault{Action: ccltest.Die, Rank: 0, Call: 3, Op: "barrier"}, 4},
		} {
			completed := make([]int, 3)
			job := ccltest.Job{Ranks: 3, Product: product, Faults: []ccltest.Fault{tc.fault}}
			ranks, err := ccltest.Try(t.Context(), job, steps(completed))
			require.NoError(t, err, "%+v", job)
			assert.Equal(t, tc.completed, completed[tc.fault.Rank])
			for rank, err := range ranks {
				switch {
				case rank != tc.fault.Rank:
					requireBlames(t, err, ccl.ErrPeer, tc.fault.Rank)
				case tc.fault.Action == ccltest.Fail:
					assert.ErrorIs(t, err, ccl.ErrBackend)
				default:
					assert.Error(t, err)
				}
			}
		}
	}
}

func TestStallIsNamedByThePeerThatWaits(t *testing.T) {
	job := ccltest.Job{Ranks: 2, Faults: []ccltest.Fault{{Action: ccltest.Stall, Rank: 1, Call: 1}}}
	ranks, _ := ccltest.Try(t.Context(), job, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
		}
		return c.Barrier(ctx)
	})
	requireBlames(t, ranks[0], context.DeadlineExceeded, 1)
	assert.ErrorIs(t, ranks[1], ccl.ErrPeer)
}

func TestStallForAWhileLosesNothing(t *testing.T) {
	const delay = 100 * time.Millisecond
	job := ccltest.Job{Ranks: 2, Faults: []ccltest.Fault{{Action: ccltest.Stall, Rank: 1, Call: 2, For: delay}}}
	for range 2 {
		completed, start := make([]int, 2), time.Now()
		ccltest.Run(t, job, steps(completed))
		assert.GreaterOrEqual(t, time.Since(start), delay)
		assert.Equal(t, []int{6, 6}, completed)
	}
}

func TestFaultFollowsTheRankIntoASplit(t *testing.T) {
	job := ccltest.Job{Ranks: 4, Faults: []ccltest.Fault{{Action: ccltest.Fail, Rank: 3, Call: 1, Op: "allreduce"}}}
	ranks, err := ccltest.Try(t.Context(), job, func(ctx context.Context, c *ccl.Comm) error {
		half, err := c.Split(ctx, c.Rank()/2, 0)
		if err != nil {
			return err
		}
		defer half.Close()
		return steps(make([]int, 2))(ctx, half)
	})
	require.NoError(t, err)
	assert.Equal(t, []error{nil, nil}, ranks[:2])
	assert.ErrorIs(t, ranks[2], ccl.ErrPeer)
	assert.ErrorIs(t, ranks[3], ccl.ErrBackend)
}

func TestJobIgnoresTheEnvironmentsBackendAndProduct(t *testing.T) {
	t.Setenv("GOCCL_BACKEND", "nccl")
	t.Setenv("GOCCL_PRODUCT", "atlas-a2")
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		x := ccl.Slice([]float64{1})
		return c.AllReduce(ctx, x, x, ccl.Sum)
	})
}

func TestBadJobs(t *testing.T) {
	jobs := []ccltest.Job{{}, {Ranks: 2, Product: "abacus"}}
	for _, fault := range []ccltest.Fault{
		{Call: 1},
		{Action: ccltest.Die},
		{Action: ccltest.Die, Call: 1, Rank: 2},
		{Action: ccltest.Die, Call: 1, Op: "allsum"},
		{Action: ccltest.Die, Call: 1, For: time.Second},
	} {
		jobs = append(jobs, ccltest.Job{Ranks: 2, Faults: []ccltest.Fault{fault}})
	}
	for _, job := range jobs {
		ranks, err := ccltest.Try(t.Context(), job, steps(make([]int, 2)))
		assert.ErrorIs(t, err, ccl.ErrInvalid, "%+v", job)
		assert.Nil(t, ranks)
	}
}

// A failureLog is a test that only notes its failures.
type failureLog struct {
	testing.TB
	failures []string
}

func (l *failureLog) Errorf(format string, args ...any) { l.Fatal(fmt.Sprintf(format, args...)) }
func (l *failureLog) Fatal(args ...any)                 { l.failures = append(l.failures, fmt.Sprint(args...)) }

func TestRunFailsTheTest(t *testing.T) {
	log := &failureLog{TB: t}
	job := ccltest.Job{Ranks: 2, Faults: []ccltest.Fault{{Action: ccltest.Die, Rank: 0, Call: 5}}}
	ccltest.Run(log, job, func(_ context.Context, c *ccl.Comm) error {
		if c.Rank() == 1 {
			return errors.New("no data")
		}
		return nil
	})
	assert.Equal(t, []string{
		"rank 1: no data",
		"ccltest: Faults[0] never happened: it is for call 5, and rank 0 made 0",
	}, log.failures)
}
