//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// Up to 2.23, a thread that NCCL starts for a non-blocking call goes back to "its" device, which is 0.
func TestRankMakesNoContextOnAnotherGPU(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, c *ccl.Comm) {
		require.NoError(t, sumOnes(ctx, t, c, 1))
		child, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		assert.NoError(t, errors.Join(sumOnes(ctx, t, child, 1), child.Close(), c.Close()))
		for device := range 2 {
			assert.Equal(t, device == c.Rank(), hasContext(device), "a context on GPU %d", device)
		}
	})
}

// watchDescriptors returns a check that the process soon has no more descriptors open than it has now.
func watchDescriptors(t *testing.T) (expectNoMore func()) {
	t.Helper()
	// The first job opens those that last as long as the process.
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error { return c.Barrier(ctx) }))
	before := descriptors(t)
	return func() {
		t.Helper()
		for late := time.Now().Add(promptly); len(descriptors(t)) > len(before) && time.Now().Before(late); {
			time.Sleep(20 * time.Millisecond)
		}
		after := descriptors(t)
		assert.LessOrEqual(t, len(after), len(before), "open before: %q\nand after: %q", before, after)
	}
}

// descriptors lists what the process has open.
func descriptors(t *testing.T) (targets []string) {
	t.Helper()
	links, err := filepath.Glob("/proc/self/fd/*")
	assert.NoError(t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil { // it may have been closed meanwhile
			targets = append(targets, target)
		}
	}
	return targets
}

func TestCancelledInitLeavesNoDescriptors(t *testing.T) {
	inOneProcess(t, func() {
		expectNoMore := watchDescriptors(t)
		// The limit grows until joining succeeds, so it ends the attempts at ever later points.
		cancelled := 0
		for limit := 200 * time.Microsecond; ; limit += limit / 2 {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			err := ccl.Run(ctx, 2, func(context.Context, *ccl.Comm) error { return nil })
			cancel()
			if err == nil {
				break
			}
			require.Less(t, limit, patience, err)
			cancelled++
		}
		assert.Positive(t, cancelled)
		expectNoMore()
	})
}

// From 2.31, destroying waits in a barrier for the host's other ranks, which those that abort never enter.
func TestCloseWhilePeersAbort(t *testing.T) {
	leaveEarly := func(ctx context.Context, t *testing.T, c *ccl.Comm) {
		assert.NoError(t, sumOnes(ctx, t, c, 1))
		if c.Rank() != 0 {
			assert.ErrorIs(t, sumOnes(ctx, t, c, 1), ccl.ErrPeer)
		}
		start := time.Now()
		assert.NoError(t, c.Close())
		assert.Less(t, time.Since(start), promptly)
	}
	t.Run("processes", func(t *testing.T) {
		job{size: 3}.run(t, func(rank int) {
			defer watchDescriptors(t)()
			joined(t, func(ctx context.Context, c *ccl.Comm) { leaveEarly(ctx, t, c) }, ccl.WithCheck(false))(rank)
		})
	})
	t.Run("goroutines", func(t *testing.T) {
		inOneProcess(t, func() {
			defer watchDescriptors(t)()
			assert.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
				leaveEarly(ctx, t, c)
				return nil
			}, ccl.WithCheck(false)))
		})
	})
}

func TestClosingAChildDoesNotWaitForPeers(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, c *ccl.Comm) {
		child, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		require.NoError(t, errors.Join(sumOnes(ctx, t, c, 1), sumOnes(ctx, t, child, 1)))
		if c.Rank() == 0 {
			start := time.Now()
			assert.NoError(t, child.Close())
			assert.Less(t, time.Since(start), time.Second)
		}
		assert.NoError(t, errors.Join(sumOnes(ctx, t, c, 1), child.Close()))
	})
}

// When a split fails, NCCL writes to the child, which is NULL for a rank that gave it no color.
func TestRankWithoutAColorSurvivesAFailedSplit(t *testing.T) {
	const colorless, victim = 1, 2
	processes := job{size: 3}.start(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
		color := 0
		if c.Rank() == colorless {
			color = -1
		}
		child, err := c.Split(ctx, color, 0)
		require.NoError(t, err)
		if c.Rank() == colorless {
			assert.Nil(t, child)
		} else {
			assert.NoError(t, errors.Join(sumOnes(ctx, t, child, 1), child.Close()))
		}

		if c.Rank() == victim {
			setMock("kill-in-split")
		}
		_, err = c.Split(ctx, color, 0)
		assert.Error(t, err)
	}))
	expectKilled(t, processes[victim])
	expectPass(t, without(processes, victim)...)
}

// With this variable a family has one abort flag, so a child's abort also ends the waiting of its parent's kernels.
func TestParentOfAnAbortedChildThatSharesResources(t *testing.T) {
	job{size: 2, env: []string{"NCCL_COMM_SPLIT_SHARE_RESOURCES=1"}}.run(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
		child, err := c.Split(ctx, 0, 0)
		require.NoError(t, err)
		require.NoError(t, errors.Join(sumOnes(ctx, t, c, 1), sumOnes(ctx, t, child, 1)))
		if c.Rank() == 0 {
			brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			assert.ErrorIs(t, sumOnes(brief, t, child, 1), context.DeadlineExceeded)
			assert.NoError(t, child.Close())
		} else {
			defer child.Close()
			time.Sleep(time.Second) // so that rank 0's next kernel has to wait
		}
		// The parent may work or fail. sumOnes fails the test on a wrong sum.
		assert.NotErrorIs(t, sumOnes(ctx, t, c, 1), context.DeadlineExceeded)
	}, ccl.WithCheck(false)))
}
