//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// Rank 2 stays out of the fork's call until ranks 0 and 1 have got through a later one of their own. Where the library
// cannot overlap, it enters at once.
func TestAForkOverlapsWhereTheLibraryKeepsTheOrder(t *testing.T) {
	job{size: 3, env: []string{"NCCL_LAUNCH_ORDER_IMPLICIT=1"}}.run(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
		signal, err := ccl.Init(ctx, ccl.WithBackend("fake"))
		require.NoError(t, err)
		defer signal.Close()
		fork, err := c.Fork(ctx)
		require.NoError(t, err)
		defer fork.Close()
		sibling, err := fork.Split(ctx, 0, 0)
		require.NoError(t, err)
		defer sibling.Close()
		pair, err := c.Split(ctx, c.Rank()/2, 0)
		require.NoError(t, err)
		defer pair.Close()
		x, err := c.Alloc(1, ccl.Int32)
		require.NoError(t, err)
		value := []int32{1}
		require.NoError(t, c.Copy(ctx, x, ccl.Slice(value)))
		var sum ccl.Batch
		sum.AllReduce(x, x, ccl.Sum)
		require.NoError(t, fork.Do(ctx, &sum)) // which connects the ranks

		late := c.Rank() == 2 && ncclVersion() >= 22600
		if late {
			require.NoError(t, signal.Barrier(ctx))
		}
		first, second := fork.Start(ctx, &sum), fork.Start(ctx, &sum)
		require.NoError(t, sumOnes(ctx, t, pair, 100))
		third := sibling.Start(ctx, &sum) // of the same queue, so it sees the results
		if !late {
			require.NoError(t, signal.Barrier(ctx))
		}
		for _, work := range []*ccl.Work{third, first, second} {
			require.NoError(t, work.Wait())
		}
		require.NoError(t, c.Copy(ctx, ccl.Slice(value), x))
		assert.EqualValues(t, 81, value[0])
	}))
}
