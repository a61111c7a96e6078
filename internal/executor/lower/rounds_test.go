package lower_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/test/simulator"
	"github.com/ccl/ccl/internal/tool/verify"
)

func TestGoSlicesOnAllRanksAreStagedInBoundedRounds(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	const n = 5000
	for _, has := range []hasFunc{nil, likeNCCL} {
		b := simulator.New(simulator.Library{Has: has})
		run(t, b, 3, func(ctx context.Context, c *ccl.Comm) error {
			me := c.Rank()
			check := func(want []int32, call func(dst ccl.Buffer) error) {
				got := make([]int32, len(want))
				assert.NoError(t, call(ccl.Slice(got)))
				assert.True(t, slices.Equal(want, got))
			}
			all, mine, uneven := ramp(3*n, 0), ccl.Slice(ramp(n, me*n)), []int{2*n + 7, 0, n - 7}
			start := []int{0, 2*n + 7, 2*n + 7}[me]
			own := ramp(uneven[me], start)
			check(all, func(dst ccl.Buffer) error { return c.AllGather(ctx, dst, mine) })
			check(all, func(dst ccl.Buffer) error { return c.AllGatherV(ctx, dst, ccl.Slice(own), uneven) })
			check(all[:3*n*(me%2)], func(dst ccl.Buffer) error { return c.Gather(ctx, dst, mine, 1) })
			check(ramp(n, me*n), func(dst ccl.Buffer) error { return c.Scatter(ctx, dst, ccl.Slice(all), 2) })
			check(ramp(n, me*n), func(dst ccl.Buffer) error { return c.ReduceScatter(ctx, dst, ccl.Slice(all), ccl.Max) })
			check(own, func(dst ccl.Buffer) error { return c.ReduceScatterV(ctx, dst, ccl.Slice(all), uneven, ccl.Min) })
			check(slices.Repeat(ramp(n, me*n), 3), func(dst ccl.Buffer) error { return c.AllToAll(ctx, dst, ccl.Slice(all)) })
			check(slices.Repeat(own, 3), func(dst ccl.Buffer) error {
				return c.AllToAllV(ctx, dst, ccl.Slice(all), slices.Repeat(uneven[me:me+1], 3), uneven)
			})
			check(slices.Repeat(own, 3), func(dst ccl.Buffer) error {
				return c.AllToAllVC(ctx, dst, ccl.Slice(all), [][]int{uneven, uneven, uneven})
			})
			table := [][]int{{0, 0, 3 * n}, {0, 0, 0}, {0, 0, 0}} // rank 1 has no buffer, and so no type
			switch me {
			case 0:
				assert.NoError(t, c.AllToAllVC(ctx, ccl.Buffer{}, ccl.Slice(all), table))
				return c.Send(ctx, ccl.Slice(all), 2)
			case 1:
				return c.AllToAllVC(ctx, ccl.Buffer{}, ccl.Buffer{}, table)
			}
			check(all, func(dst ccl.Buffer) error { return c.AllToAllVC(ctx, dst, ccl.Buffer{}, table) })
			check(all, func(dst ccl.Buffer) error { return c.Recv(ctx, dst, 0) })
			return nil
		})
		_, peak := b.Usage()
		assert.Less(t, peak.Device, 3*n*4, "all ranks together need less than one rank's buffer")
	}
}

func TestRoundsOverlapCopiesWithCommunication(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	var trace strings.Builder
	run(t, recording(&trace), 2, func(ctx context.Context, c *ccl.Comm) error {
		const n = 3 * lower.SmallPiece / 8
		return c.AllGather(ctx, ccl.Slice(make([]int32, 2*n)), ccl.Slice(make([]int32, n)))
	})
	assert.Equal(t, "CCS"+"CCSWCCCC"+"CCSWCCCC"+"WCCCC", trace.String())
}

// comparedWhole hands its Runner each batch whole, as if the ranks had found that they all batch and stage alike.
type comparedWhole struct{ simulator.Accelerator }

type wholeBatches struct{ *lower.Runner }

func (b comparedWhole) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := b.Accelerator.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	r, err := lower.New(ctx, lower.Config{Conn: conn, Device: cfg.Device, Group: cfg.Group, Settings: cfg.Settings})
	return wholeBatches{r}, err
}

func (wholeBatches) Features() hal.Features                     { return hal.Features{Complete: true} }
func (wholeBatches) Has(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }

func (w wholeBatches) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	return 0, w.Do(ctx, ops, lower.Use{AllStaged: true, Longest: 3 * lower.SmallPiece})
}

func TestBatchesOfLongAndShortStagedCalls(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	for _, has := range []hasFunc{nil, likeNCCL, only(hal.AllReduce, hal.AllGather)} {
		run(t, comparedWhole{simulator.New(simulator.Library{Has: has})}, 3, func(ctx context.Context, c *ccl.Comm) error {
			w, random := verify.NewWorkspace(c), rand.New(rand.NewPCG(1, 2))
			for range 20 {
				cases := make([]verify.Case, 8)
				for i := range cases {
					cases[i] = verify.Case{
						Kind: hal.Kinds()[random.IntN(int(hal.AllToAllVC))], DType: hal.Int32, Op: hal.ReduceOps()[random.IntN(5)],
						Count: 1 + random.IntN(2<<random.IntN(10)), Uneven: true, Root: i % 3, InPlace: random.IntN(2) == 0, Seed: i,
					}
				}
				trials, err := w.Load(ctx, cases...)
				if err != nil {
					return err
				}
				var b ccl.Batch
				for _, trial := range trials {
					trial.Add(&b)
				}
				if err := c.Do(ctx, &b); err != nil {
					return err
				}
				for _, trial := range trials {
					wrong, err := trial.Inspect(ctx)
					assert.NoError(t, err)
					assert.Zero(t, wrong.Count, "%v: %s", trial.Case, wrong.Example)
				}
			}
			return w.Close()
		})
	}
}
