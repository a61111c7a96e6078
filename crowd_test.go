package ccl_test

import (
	"context"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

// Ranks that take turns for the cores step through a central barrier, and leave the folding to a few of them.

const crowd = 12

func inCrowds(t *testing.T, test func(*testing.T, path)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, p := range []path{goroutines, shared} {
		t.Run(p.name, func(t *testing.T) { test(t, p) })
	}
}

func TestCrowdAtEveryBoundary(t *testing.T) {
	seeds := 60
	if testing.Short() {
		seeds = 12
	}
	inCrowds(t, func(t *testing.T, p path) {
		trials := rapid.Custom(func(t *rapid.T) trial { return drawTrial(t, crowd) })
		require.NoError(t, p.run(crowd, func(ctx context.Context, c *ccl.Comm) error {
			for seed := range seeds {
				tr := trials.Example(seed)
				if err := tr.check(ctx, c); err != nil {
					return err
				}
			}
			return nil
		}))
	})
}

func TestCrowdReducesWithAnyNumberOfWorkers(t *testing.T) {
	counts := []int{0, 1, 9, 1023, 1024, 2048, 2049, 4095, 4096, 11_000, 24_575, 24_576}
	if !testing.Short() {
		counts = append(counts, 360_001) // written past the cache
	}
	inCrowds(t, func(t *testing.T, p path) {
		require.NoError(t, p.run(crowd, func(ctx context.Context, c *ccl.Comm) error {
			for _, count := range counts {
				for i, kind := range []hal.Kind{hal.AllReduce, hal.AllReduce, hal.AllReduce, hal.Reduce} {
					tr := trial{
						Kind: kind, Root: count % crowd, Counts: slices.Repeat([][]int{slices.Repeat([]int{count}, crowd)}, crowd),
						InPlace: slices.Repeat([]bool{i > 0, false, i == 2}, crowd/3), Device: slices.Repeat([]bool{i == 2}, crowd),
					}
					if err := tr.check(ctx, c); err != nil {
						return err
					}
				}
			}
			return nil
		}))
	})
}

func TestCrowdLearnsOfAMismatch(t *testing.T) {
	long := func(ctx context.Context, c *ccl.Comm) error {
		return c.AllReduce(ctx, floats(9000), floats(9000), ccl.Sum)
	}
	short := func(ctx context.Context, c *ccl.Comm) error { return c.AllReduce(ctx, floats(2), floats(2), ccl.Sum) }
	gather := func(ctx context.Context, c *ccl.Comm) error { return c.AllGather(ctx, floats(2*crowd), floats(2)) }
	empty := func(b ccl.Buffer) rankFunc {
		return func(ctx context.Context, c *ccl.Comm) error { return c.AllReduce(ctx, b, b, ccl.Sum) }
	}
	inCrowds(t, func(t *testing.T, p path) {
		for name, odd := range map[string]struct {
			calls map[int]rankFunc
			rest  rankFunc
		}{
			"rank 0 is long":    {map[int]rankFunc{0: long}, short},
			"one is short":      {map[int]rankFunc{5: short}, long},
			"the last gathers":  {map[int]rankFunc{crowd - 1: gather}, short},
			"the rest, no type": {map[int]rankFunc{3: empty(floats(0)), 7: empty(ccl.Slice([]int8{}))}, empty(ccl.Buffer{})},
		} {
			for rank, err := range p.outcomes(t, crowd, func(ctx context.Context, c *ccl.Comm) error {
				if err := short(ctx, c); err != nil { // leaves a result at the central barrier
					return err
				}
				if call := odd.calls[c.Rank()]; call != nil {
					return call(ctx, c)
				}
				return odd.rest(ctx, c)
			}) {
				assert.ErrorIs(t, err, ccl.ErrMismatch, "%s: rank %d", name, rank)
			}
		}
	})
}
