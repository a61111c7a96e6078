package ddp_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// Sample i has i tokens, each with the loss i. So the first has none, and with few samples some ranks have nothing.
func TestEvaluateCountsEachTokenOnce(t *testing.T) {
	for _, ranks := range []int{1, 2, 4, 11} {
		for _, batch := range []int{1, 2, 8, math.MaxInt} {
			onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error {
				means, err := ddp.Evaluate(ctx, c, 9, batch, func(indices []int) ([]float64, int, error) {
					assert.True(t, len(indices) >= 1 && len(indices) <= batch)
					loss, tokens := 0, 0
					for _, i := range indices {
						loss, tokens = loss+i*i, tokens+i
					}
					return []float64{float64(loss) / float64(tokens), 2}, tokens, nil
				})
				assert.InDeltaSlice(t, []float64{204.0 / 36, 2}, means, 1e-14)
				return err
			})
		}
	}
}

func TestEvaluateFailsOnAllRanks(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		evaluate := func(n, batch, metrics, samples int, failure error) error {
			_, err := ddp.Evaluate(ctx, c, n, batch, func([]int) ([]float64, int, error) { return make([]float64, metrics), samples, failure })
			return err
		}
		refused(t, evaluate(6, 1, 1, 1, []error{nil, nil, errors.New("a bad record")}[c.Rank()]), ddp.ErrStopped, "by rank 2: a bad record")
		refused(t, evaluate(6+c.Rank(), 1, 1, 1, nil), ccl.ErrMismatch, "is 6 on rank 0, but 7 on rank 1")
		refused(t, evaluate(6, 1, 1+c.Rank(), 1, nil), ccl.ErrMismatch, "rank 1 has 2 metrics")
		refused(t, evaluate(0, 1, 1, 1, nil), ccl.ErrInvalid, "0 samples")
		refused(t, evaluate(6, 1, 1, 0, nil), ccl.ErrInvalid, "no rank has any samples")
		refused(t, evaluate(6, c.Rank(), 1, 1, nil), ddp.ErrStopped, "the batch is 0")
		refused(t, evaluate(6, 1, 1, -1, nil), ddp.ErrStopped, "-1 samples")
		return evaluate(6, 1, 1, 1, nil)
	})
}
