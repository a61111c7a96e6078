package ccl_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// reducesTo checks every kind of reduction on copies of x, which is this rank's input.
func reducesTo[T comparable](ctx context.Context, c *ccl.Comm, buffer func([]T) ccl.Buffer, op ccl.ReduceOp, x, want []T, copies int) error {
	n := c.Size()
	src, part := slices.Repeat(x, copies*n), slices.Repeat(want, copies)
	all, rooted, own, uneven := make([]T, len(src)), make([]T, len(src)), make([]T, len(part)), make([]T, len(part))
	var b ccl.Batch
	b.AllReduce(buffer(all), buffer(src), op)
	b.Reduce(buffer(rooted), buffer(src), op, 1)
	b.ReduceScatter(buffer(own), buffer(src), op)
	b.ReduceScatterV(buffer(uneven), buffer(src), slices.Repeat([]int{len(part)}, n), op)
	if err := c.Do(ctx, &b); err != nil {
		return err
	}
	if c.Rank() != 1 {
		rooted = nil
	}
	for _, got := range [][]T{all, rooted, own, uneven} {
		for i, v := range got {
			if v != want[i%len(want)] {
				return fmt.Errorf("%v of %T: element %d of %d is %v, not %v", op, v, i, len(got), v, want[i%len(want)])
			}
		}
	}
	return nil
}

// extremes averages the ends of T's range on four ranks, and the same with rank 0 one step further in.
func extremes[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64](ctx context.Context, c *ccl.Comm, least, most T, copies int) error {
	x, want := []T{least, most, least, most}, []T{least, most, least, most - 1}
	if c.Rank() == 0 {
		x[2], x[3] = least+1, most-1
	}
	if least < 0 {
		want[2]++ // toward zero
	}
	return reducesTo(ctx, c, ccl.Slice[T], ccl.Avg, x, want, copies)
}

func TestPartialResultsNeitherOverflowNorRound(t *testing.T) {
	ways := []path{goroutines, shared}
	for _, algo := range algos {
		ways = append(ways, path{algo, true, append([]ccl.Option{ccl.WithAlgo(algo)}, twoHosts.options...)})
	}
	for _, product := range []string{"nvidia", "atlas-a2", "atlas-300i-duo", "gloo"} {
		ways = append(ways, path{name: product, options: []ccl.Option{ccl.WithProduct(product), ccl.WithPolicy("portable")}})
	}
	halves := func(x []uint16) ccl.Buffer { return ccl.SliceAs(x, ccl.Float16) }
	onEach(t, ways, func(t *testing.T, p path) {
		require.NoError(t, p.run(4, func(ctx context.Context, c *ccl.Comm) error {
			const plus, minus, many, one = 0x7b53, 0xfb53, 0x6800, 0x3c00 // 60000, -60000, 2048 and 1
			x := [][]uint16{{plus, plus, many}, {plus, minus, one}, {minus, plus, one}, {minus, minus, 0}}[c.Rank()]
			for _, copies := range []int{1, 1500} { // the longer does not travel with the signatures
				for _, err := range []error{
					extremes[int8](ctx, c, math.MinInt8, math.MaxInt8, copies),
					extremes[int16](ctx, c, math.MinInt16, math.MaxInt16, copies),
					extremes[int32](ctx, c, math.MinInt32, math.MaxInt32, copies),
					extremes[int64](ctx, c, math.MinInt64, math.MaxInt64, copies),
					extremes[uint8](ctx, c, 0, math.MaxUint8, copies),
					extremes[uint16](ctx, c, 0, math.MaxUint16, copies),
					extremes[uint32](ctx, c, 0, math.MaxUint32, copies),
					extremes[uint64](ctx, c, 0, math.MaxUint64, copies),
					reducesTo(ctx, c, halves, ccl.Sum, x, []uint16{0, 0, many + 1}, copies),
				} {
					assert.NoError(t, err)
				}
			}
			return nil
		}))
	})
}
