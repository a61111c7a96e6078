package ddp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

func exchangeBytes(ctx context.Context, t *testing.T, c *ccl.Comm) error {
	for _, unit := range []int{0, 1, 1001} {
		want := make([][]byte, c.Size())
		for rank := range want {
			want[rank] = bytes.Repeat([]byte{byte(rank), 0xFF, 0}, unit*((rank+2)%3))
		}
		mine, root := bytes.Clone(want[c.Rank()]), c.Size()-1

		one, err1 := ddp.BroadcastBytes(ctx, c, mine, root)
		gathered, err2 := ddp.GatherBytes(ctx, c, mine, root)
		all, err3 := ddp.AllGatherBytes(ctx, c, mine)
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		assert.Equal(t, want[c.Rank()], mine)
		clear(mine)
		_ = append(all[0], "spill"...)
		assert.Equal(t, want[root], one)
		assert.Equal(t, want, all)
		if c.Rank() != root {
			want = nil
		}
		assert.Equal(t, want, gathered)
	}
	return nil
}

func averageMetrics(ctx context.Context, t *testing.T, c *ccl.Comm) error {
	// Rank r has r samples, each of value r.
	values := []float64{float64(c.Rank()), 0.25}
	if c.Rank() == 0 {
		values[0] = math.NaN()
	}
	err := ddp.AverageMetrics(ctx, c, c.Rank(), values)
	assert.Equal(t, []float64{float64(2*c.Size()-1) / 3, 0.25}, values)
	return err
}

func TestBytes(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 7} {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error { return exchangeBytes(ctx, t, c) })
		})
	}
}

func TestBadRoots(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		_, err := ddp.BroadcastBytes(ctx, c, nil, 2*c.Rank())
		refused(t, err, ccl.ErrInvalid, "rank 1 names root 2, which is not one of the 2 ranks")
		_, err = ddp.GatherBytes(ctx, c, nil, -1)
		refused(t, err, ccl.ErrInvalid, "root -1")
		_, err = ddp.GatherBytes(ctx, c, nil, c.Rank())
		refused(t, err, ccl.ErrMismatch, "rank 0 names root 0, but rank 1 names root 1")
		return c.Barrier(ctx)
	})
}

func TestAverageMetrics(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		values := []float64{7}
		refused(t, ddp.AverageMetrics(ctx, c, 0, values), ccl.ErrInvalid, "no rank has any samples")
		refused(t, ddp.AverageMetrics(ctx, c, 1-c.Rank(), values), ccl.ErrInvalid, "rank 2 has -1 samples")
		assert.Equal(t, []float64{7}, values)
		return averageMetrics(ctx, t, c)
	})
}
