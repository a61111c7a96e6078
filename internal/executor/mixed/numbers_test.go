package mixed_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/executor/mixed"
)

func TestAGroupsPartialResultNeitherOverflowsNorRounds(t *testing.T) {
	mixed.UseChunks(t, 1000)
	const plus, minus, many, one, n = 0x7b53, 0xfb53, 0x6800, 0x3c00, 101 // 60000, -60000, 2048 and 1
	succeed(t, "aann", func(ctx context.Context, c *ccl.Comm) error {
		halves := slices.Repeat([][]uint16{{plus, many}, {plus, one}, {minus, one}, {minus, 0}}[c.Rank()], 4*n)
		ints := slices.Repeat([]int64{math.MinInt64, math.MaxInt64 - int64(c.Rank())}, 4*n)
		sums, means := make([]uint16, len(halves)), make([]int64, len(ints))
		ownSums, ownMeans := make([]uint16, 2*n), make([]int64, 2*n)
		var b ccl.Batch
		b.AllReduce(ccl.SliceAs(sums, ccl.Float16), ccl.SliceAs(halves, ccl.Float16), ccl.Sum)
		b.ReduceScatter(ccl.SliceAs(ownSums, ccl.Float16), ccl.SliceAs(halves, ccl.Float16), ccl.Sum)
		b.AllReduce(ccl.Slice(means), ccl.Slice(ints), ccl.Avg)
		b.ReduceScatter(ccl.Slice(ownMeans), ccl.Slice(ints), ccl.Avg)
		err := c.Do(ctx, &b)
		assert.Equal(t, slices.Repeat([]uint16{0, many + 1}, 5*n), append(sums, ownSums...))
		assert.Equal(t, slices.Repeat([]int64{math.MinInt64, math.MaxInt64 - 2}, 5*n), append(means, ownMeans...))
		return err
	})
}
