package ddp_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

func TestLaterStepsFindDrift(t *testing.T) {
	for after, want := range map[int]int{1: 2, 2: 4, 5: 8, 512: 1024, 1024: 2048, 2048: 3072} {
		onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			p, value, _ := floats("w", 1)
			m, err := ddp.New(ctx, c, []ddp.Param{p})
			step := 0
			for err == nil && step < 4096 {
				step++
				if err = m.Average(ctx, 1); step == after {
					value[0] = float32(c.Rank())
				}
			}
			assert.Equal(t, &ddp.DriftError{Name: "w", Ranks: []int{1}}, err)
			assert.Equal(t, want, step)
			return nil
		})
	}
}

// Only rank 2 lacks anything, and only one tensor, which is longer than the pieces in which it then travels.
func TestNewWritesOnlyWhatDiffers(t *testing.T) {
	const n = 1<<20 + 3
	var same, other [3][]float32
	var written [3][]string
	watch := func(s *config.Settings) {
		s.Intercept = func(_ context.Context, rank int, ops []hal.Op) error {
			for name, value := range map[string][]float32{"same": same[rank], "other": other[rank]} {
				if ops[0].Kind == hal.Broadcast && rank != 0 && (*float32)(ops[0].Dst.Ptr) == &value[0] {
					written[rank] = append(written[rank], name)
				}
			}
			return nil
		}
	}
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		rank := c.Rank()
		same[rank], other[rank] = []float32{1, 2}, slices.Repeat([]float32{float32(7 + rank/2)}, n)
		_, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice(same[rank])}, {Value: ccl.Slice(other[rank])}})
		assert.Equal(t, [2]float32{7, 7}, [2]float32{slices.Min(other[rank]), slices.Max(other[rank])})
		return err
	}, watch)
	assert.Equal(t, [3][]string{2: {"other"}}, written)
}
