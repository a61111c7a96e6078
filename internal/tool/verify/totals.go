package verify

import (
	"context"
	"math"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// Totals adds up counts, which are not negative, over all ranks. They travel on the host, so no product refuses them.
func Totals(ctx context.Context, c *ccl.Comm, counts []int) ([]int, error) {
	sums := slices.Clone(counts)
	return sums, host.AllReduce(ctx, c, sums, func(a, b int) int { return a + min(b, math.MaxInt-a) })
}
