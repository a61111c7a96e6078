package ddp

import (
	"context"
	"fmt"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// Evaluate measures a data set of n samples, each of them once and on one rank, and returns the metrics of the whole
// set, with the same bits on every rank. It calls measure for this rank's samples, at most batch at a time and never
// with none. measure returns a few means, such as a loss and an accuracy, and the number of samples or tokens that
// they are over. It must make no collective call, since ranks call it different numbers of times.
//
// If measure fails on any rank, all get [ErrStopped].
func Evaluate(ctx context.Context, c *ccl.Comm, n, batch int, measure func(indices []int) (means []float64, samples int, err error)) ([]float64, error) {
	ctx, c, err := enter(ctx, c, "ddp.Evaluate")
	if err != nil {
		return nil, err
	}
	if err := same(ctx, c, "the number of samples", fmt.Sprint(n)); err != nil {
		return nil, err
	}
	if n < 1 {
		return nil, invalid("there are %d samples to evaluate", n)
	}
	from, to := share(n, c.Rank(), c.Size())
	mine, cause := measureRange(ctx, from, to, batch, measure)
	if err := stopped(ctx, c, cause); err != nil {
		return nil, err
	}
	rows, err := host.AllGather(ctx, c, mine)
	if err != nil {
		return nil, err
	}
	return weightedMeans(rows)
}

// measureRange returns a row for weightedMeans.
func measureRange(ctx context.Context, from, to, batch int, measure func([]int) ([]float64, int, error)) (row []float64, err error) {
	switch {
	case batch < 1:
		return nil, invalid("the batch is %d, but must be 1 or more", batch)
	case measure == nil:
		return nil, invalid("Evaluate was given no function")
	}
	for from < to && ctx.Err() == nil {
		indices := make([]int, min(batch, to-from))
		for i := range indices {
			indices[i] = from
			from++
		}
		switch means, samples, err := measure(indices); {
		case err != nil:
			return nil, err
		case samples < 0:
			return nil, invalid("a batch has %d samples", samples)
		case samples == 0:
		case row != nil && len(row) != 1+len(means):
			return nil, invalid("one batch has %d metrics, and another %d", len(row)-1, len(means))
		default:
			row = addMeans(row, means, samples)
		}
	}
	return row, ctx.Err()
}

// AverageMetrics replaces each of values, a mean over this rank's samples such as a loss or an accuracy, with the
// mean over all ranks' samples. Every rank gets the same bits. The values of a rank without samples are ignored.
// It is meant for a few numbers: each rank receives all of them.
func AverageMetrics(ctx context.Context, c *ccl.Comm, samples int, values []float64) error {
	ctx, c, err := enter(ctx, c, "ddp.AverageMetrics")
	if err != nil {
		return err
	}
	mine := addMeans(nil, values, samples)
	all := make([]float64, len(mine)*c.Size())
	if err := c.OnHost().AllGather(ctx, ccl.Slice(all), ccl.Slice(mine)); err != nil {
		return err
	}
	means, err := weightedMeans(slices.Collect(slices.Chunk(all, len(mine))))
	copy(values, means)
	return err
}

// addMeans adds to a row, which may be nil: a number of samples, and then each metric's sum over them.
func addMeans(row, means []float64, samples int) []float64 {
	if row == nil {
		row = make([]float64, 1+len(means))
	}
	row[0] += float64(samples)
	for i, mean := range means {
		row[1+i] += float64(samples) * mean
	}
	return row
}

// weightedMeans combines the ranks' rows.
func weightedMeans(rows [][]float64) ([]float64, error) {
	var total []float64
	for rank, row := range rows {
		switch {
		case len(row) == 0 || row[0] == 0:
		case row[0] < 0:
			return nil, invalid("rank %d has %.0f samples", rank, row[0])
		case total == nil:
			total = row
		case len(row) != len(total):
			return nil, mismatch("rank %d has %d metrics, but an earlier rank has %d", rank, len(row)-1, len(total)-1)
		default:
			for i, x := range row {
				total[i] += x
			}
		}
	}
	if total == nil {
		return nil, invalid("no rank has any samples")
	}
	means := total[1:]
	for i := range means {
		means[i] /= total[0]
	}
	return means, nil
}
