package lower_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/test/simulator"
	"github.com/ccl/ccl/internal/tool/verify"
)

const noLimit = math.MaxInt32

type hasFunc = func(hal.Kind, hal.DType, hal.ReduceOp) bool

// only is a library with these kinds, for the types that all vendors have, and without Avg.
func only(kinds ...hal.Kind) hasFunc {
	return func(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
		return slices.Contains(kinds, k) && r != hal.Avg &&
			slices.Contains([]hal.DType{0, hal.Int8, hal.Int32, hal.Float16, hal.Float32}, t)
	}
}

var likeNCCL = only(hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.ReduceScatter, hal.Send, hal.Recv)

type modelBackend interface {
	hal.Backend
	Fault() error
	Usage() (live, peak simulator.Usage)
}

// try runs fn on n ranks of b, and checks that the simulator saw no breach and has nothing left allocated.
func try(t *testing.T, b modelBackend, n int, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) error {
	t.Helper()
	err := ccl.Run(t.Context(), n, fn, append([]ccl.Option{
		func(s *config.Settings) { s.Instance = b },
		ccl.WithTimeout(time.Minute), ccl.WithPolicy("portable"), ccl.WithLogger(slog.New(slog.DiscardHandler)),
	}, opts...)...)
	require.NoError(t, b.Fault())
	live, _ := b.Usage()
	assert.Zero(t, live)
	return err
}

func run(t *testing.T, b modelBackend, n int, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) {
	t.Helper()
	require.NoError(t, try(t, b, n, fn, opts...))
}

// onDevice returns a copy of b in device memory.
func onDevice(ctx context.Context, c *ccl.Comm, b ccl.Buffer) (ccl.Buffer, error) {
	d, err := c.Alloc(b.Len(), b.DType())
	if err != nil {
		return d, err
	}
	return d, c.Copy(ctx, d, b)
}

func TestEveryOperationOnEveryLibrary(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	for name, has := range map[string]hasFunc{
		"everything":     nil,
		"no Avg":         only(hal.Kinds()...),
		"NCCL":           likeNCCL,
		"old NCCL":       only(hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.ReduceScatter),
		"Duo":            only(hal.AllReduce, hal.AllGather, hal.ReduceScatter, hal.AllToAll, hal.AllToAllV),
		"messages":       only(hal.Send, hal.Recv),
		"AllGather":      only(hal.AllGather),
		"rooted":         only(hal.Reduce, hal.Broadcast),
		"AllGatherV":     only(hal.AllGatherV, hal.ReduceScatter),
		"AllToAll":       only(hal.AllToAll),
		"AllToAllV only": only(hal.AllToAllV),
	} {
		lib := simulator.Library{Has: has, InPlace: strings.Contains(name, "NCCL")}
		for _, tc := range []struct {
			b     modelBackend
			ranks int
		}{{simulator.New(lib), 3}, {simulator.NewHost(lib), 2}, {simulator.New(lib), 1}} {
			if testing.Short() && tc.ranks != 3 {
				continue
			}
			t.Run(fmt.Sprintf("%s/%d", name, tc.ranks), func(t *testing.T) {
				run(t, tc.b, tc.ranks, func(ctx context.Context, c *ccl.Comm) error {
					report, err := verify.Run(ctx, c, verify.Options{})
					assert.Empty(t, report.Failures)
					for _, row := range report.Rows {
						if k, err := hal.ParseKind(row.Name); err == nil && (!k.PointToPoint() || has == nil || has(k, hal.Int8, 0)) {
							assert.Zero(t, row.Refused, row.Name)
						}
					}
					return err
				})
			})
		}
	}
}

// The suite's own cases cut only float32 sums. These cut what the host computes, and what travels as bytes.
func TestLongCallsThatNeedTheHost(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	for _, has := range []hasFunc{only(hal.Kinds()...), likeNCCL, only(hal.AllReduce, hal.AllGather)} {
		run(t, simulator.New(simulator.Library{Has: has}), 3, func(ctx context.Context, c *ccl.Comm) error {
			w := verify.NewWorkspace(c)
			seed := 0
			for _, k := range hal.Kinds()[:hal.AllToAllVC] {
				for _, dtype := range []hal.DType{hal.Int32, hal.Float16, hal.Float64} {
					for _, inPlace := range []bool{false, true} {
						seed++
						trials, err := w.Load(ctx, verify.Case{
							Kind: k, DType: dtype, Op: hal.Avg, Count: 1601, Uneven: true, Root: seed % 3,
							InPlace: inPlace, Place: verify.Mixed, Seed: seed,
						})
						if err != nil {
							return err
						}
						if err := trials[0].Do(ctx); err != nil {
							return err
						}
						wrong, err := trials[0].Inspect(ctx)
						assert.NoError(t, err)
						assert.Zero(t, wrong.Count, "%v: %s", trials[0].Case, wrong.Example)
					}
				}
			}
			return w.Close()
		})
	}
}

func TestAverageFollowsTheContract(t *testing.T) {
	const big = 0x7B53 // 60000 as float16; twice that is past the largest
	run(t, simulator.New(simulator.Library{Has: likeNCCL}), 3, func(ctx context.Context, c *ccl.Comm) error {
		halves, ints := []uint16{big}, []int8{100, -1 - int8(c.Rank()/2)}
		var b ccl.Batch
		b.AllReduce(ccl.SliceAs(halves, ccl.Float16), ccl.SliceAs(halves, ccl.Float16), ccl.Avg)
		b.AllReduce(ccl.Slice(ints), ccl.Slice(ints), ccl.Avg)
		err := c.Do(ctx, &b)
		assert.Equal(t, []uint16{big}, halves)
		assert.Equal(t, []int8{100, -4 / 3}, ints)
		return err
	}, ccl.WithPolicy("strict"))
}

func TestHostReducesInRankOrder(t *testing.T) {
	run(t, simulator.New(simulator.Library{Has: likeNCCL}), 4, func(ctx context.Context, c *ccl.Comm) error {
		x := slices.Repeat([]float64{[]float64{1e17, 1, -1e17, 1}[c.Rank()]}, 9)
		err := c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum)
		assert.Equal(t, slices.Repeat([]float64{1}, 9), x)
		return err
	})
}

func TestARankWithoutDataNeedsNoType(t *testing.T) {
	for _, has := range []hasFunc{nil, likeNCCL, only(hal.AllGather)} {
		run(t, simulator.New(simulator.Library{Has: has}), 3, func(ctx context.Context, c *ccl.Comm) error {
			matrix := [][]int{{0, 2, 0}, {2, 0, 0}, {0, 0, 0}}
			var none, src, dstV, dstVC ccl.Buffer
			v, vc := make([]float64, 2), make([]float64, 2)
			if c.Rank() < 2 {
				src, dstV, dstVC = ccl.Slice([]float64{float64(c.Rank()), 7}), ccl.Slice(v), ccl.Slice(vc)
				none = ccl.Slice([]float64{})
			}
			var b ccl.Batch
			b.AllReduce(none, none, ccl.Sum) // which only the host could compute, if there were anything
			b.AllToAllV(dstV, src, matrix[c.Rank()], matrix[c.Rank()])
			b.AllToAllVC(dstVC, src, matrix)
			err := c.Do(ctx, &b)
			if c.Rank() < 2 {
				assert.Equal(t, []float64{float64(1 - c.Rank()), 7}, v)
				assert.Equal(t, v, vc)
			}
			return err
		}, ccl.WithPolicy("vendor"))
	}
}

func TestCountsAboveTheLibrarysLimit(t *testing.T) {
	const limit = 100
	lower.UseSmallLimits(t, limit)
	b := simulator.NewHost(simulator.Library{Has: likeNCCL, Hook: func(_ int, _ string, ops []hal.Op) error {
		for _, op := range ops {
			assert.LessOrEqual(t, op.Count, limit)
		}
		return nil
	}})
	run(t, b, 2, func(ctx context.Context, c *ccl.Comm) error {
		mine := slices.Repeat([]int8{int8(c.Rank() + 1)}, limit+1)
		sum, theirs, both := make([]int8, limit+1), make([]int8, limit+1), make([]int8, 2*limit+2)
		err := c.AllGather(ctx, ccl.Slice(both), ccl.Slice(mine))
		assert.ErrorIs(t, err, ccl.ErrUnsupported)
		assert.ErrorContains(t, err, "at most 100 elements")

		var batch ccl.Batch
		batch.AllReduce(ccl.Slice(sum), ccl.Slice(mine), ccl.Sum)
		batch.Send(ccl.Slice(mine), 1-c.Rank())
		batch.Recv(ccl.Slice(theirs), 1-c.Rank())
		batch.AllGather(ccl.Slice(both[:2*limit]), ccl.Slice(mine[:limit]))
		err = c.Do(ctx, &batch)
		assert.Equal(t, slices.Repeat([]int8{3}, limit+1), sum)
		assert.Equal(t, slices.Repeat([]int8{int8(2 - c.Rank())}, limit+1), theirs)
		return err
	})
}
