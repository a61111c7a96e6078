package ddp

import (
	"context"
	"slices"

	"github.com/ccl/ccl"
)

// AverageMetrics replaces each of values, a mean over this rank's samples such as a loss or an accuracy, with the
// mean over all ranks' samples. Every rank gets the same bits. The values of a rank without samples are ignored.
// It is meant for a few numbers: each rank receives all of them.
func AverageMetrics(ctx context.Context, c *ccl.Comm, samples int, values []float64) error {
	c, err := enter(ctx, c)
	if err != nil {
		return err
	}
	mine := append([]float64{float64(samples)}, values...)
	all := make([]float64, len(mine)*c.Size())
	if err := c.AllGather(ctx, ccl.Slice(all), ccl.Slice(mine)); err != nil {
		return err
	}
	sums := make([]float64, len(mine))
	for rank, row := range slices.Collect(slices.Chunk(all, len(mine))) {
		weight := row[0]
		if weight < 0 {
			return invalid("rank %d has %.0f samples", rank, weight)
		}
		if weight == 0 {
			continue
		}
		sums[0] += weight
		for i := 1; i < len(row); i++ {
			sums[i] += float64(weight * row[i]) // the conversion keeps some processors from fusing the two
		}
	}
	if sums[0] == 0 {
		return invalid("no rank has any samples")
	}
	for i := range values {
		values[i] = sums[i+1] / sums[0]
	}
	return nil
}
