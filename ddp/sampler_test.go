package ddp_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

func samplers(t *testing.T, ranks int, s ddp.Sampling) []*ddp.Sampler {
	all := make([]*ddp.Sampler, ranks)
	onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) (err error) {
		all[c.Rank()], err = ddp.NewSampler(ctx, c, s)
		return err
	})
	return all
}

func TestSamplerDividesTheSameBatches(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := ddp.Sampling{Samples: rapid.IntRange(1, 60).Draw(r, "samples"), Batch: rapid.IntRange(1, 70).Draw(r, "batch")}
		s.Seed, s.DropLast = rapid.Uint64().Draw(r, "seed"), s.Batch <= s.Samples && rapid.Bool().Draw(r, "drop")
		epoch := rapid.IntRange(0, 3).Draw(r, "epoch")
		alone, ranks := samplers(t, 1, s)[0], samplers(t, rapid.IntRange(2, 5).Draw(r, "ranks"), s)

		var seen []int
		for step := epoch * alone.Steps(); step < (epoch+1)*alone.Steps(); step++ {
			var whole []int
			for _, sampler := range ranks {
				require.Equal(r, alone.Steps(), sampler.Steps())
				require.Less(r, math.Abs(float64(len(sampler.Batch(step)))-float64(len(alone.Batch(step)))/float64(len(ranks))), 1.0)
				whole = append(whole, sampler.Batch(step)...)
			}
			require.Equal(r, alone.Batch(step), whole)
			require.Len(r, whole, min(s.Batch, s.Samples-len(seen)))
			seen = append(seen, whole...)
		}
		want := s.Samples
		if s.DropLast {
			want -= s.Samples % s.Batch
		}
		slices.Sort(seen)
		require.Len(r, seen, want)
		require.Len(r, slices.Compact(seen), want)
		require.Less(r, seen[want-1], s.Samples)
	})
}

// A job that resumes with a newer build must see the same batches.
func TestSamplerOrderIsFixed(t *testing.T) {
	s := samplers(t, 1, ddp.Sampling{Samples: 8, Batch: math.MaxInt, Seed: 1})[0]
	first := s.Batch(0)
	assert.Equal(t, []int{3, 6, 2, 1, 4, 5, 7, 0}, s.Batch(1))
	assert.Equal(t, []int{2, 7, 1, 5, 6, 4, 0, 3}, first)
	assert.Equal(t, first, s.Batch(0))
	assert.NotEqual(t, first, samplers(t, 1, ddp.Sampling{Samples: 8, Batch: 8, Seed: 2})[0].Batch(0))
	assert.Empty(t, s.Batch(-1))
	assert.Empty(t, new(ddp.Sampler).Batch(0))
}

func TestSamplerRefusals(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		for i, s := range []ddp.Sampling{{Batch: 1}, {Samples: 1}, {Samples: math.MaxInt, Batch: 1}, {Samples: 1, Batch: 2, DropLast: true}} {
			_, err := ddp.NewSampler(ctx, c, s)
			refused(t, err, ccl.ErrInvalid, []string{"Samples is 0", "Batch is 0", "the range is", "leaves no step"}[i])
		}
		_, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: 4, Batch: 2, Seed: uint64(c.Rank())})
		refused(t, err, ccl.ErrMismatch, "Seed:1 DropLast:false} on rank 1")
		return nil
	})
}
