//go:build gloo && cgo

package gloo_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
)

func TestFloat16IsRoundedOnce(t *testing.T) {
	const plus, minus, many, one, tiny = 0x7b53, 0xfb53, 0x6800, 0x3c00, 0x1000 // 60000, -60000, 2048, 1 and 1/2048
	const copies = 530_000                                                      // more than one window
	halves := func(x []uint16) ccl.Buffer { return ccl.SliceAs(x, ccl.Float16) }
	run(t, 4, func(ctx context.Context, c *ccl.Comm) error {
		// The large values meet on each pairing of ranks, since the order is Gloo's.
		x := [][]uint16{{plus, plus, plus, many}, {plus, minus, minus, one}, {minus, plus, minus, one}, {minus, minus, plus, 0}}[c.Rank()]
		y := [][]uint16{{many, many, many}, {many, tiny, tiny}, {tiny, many, tiny}, {tiny, tiny, many}}[c.Rank()]
		all, rooted, between := slices.Repeat(x, copies), make([]uint16, len(x)), []int32{1}
		var b ccl.Batch
		b.AllReduce(halves(all), halves(all), ccl.Sum)
		b.AllReduce(ccl.Slice(between), ccl.Slice(between), ccl.Sum)
		b.Reduce(halves(rooted), halves(x), ccl.Sum, 2)
		b.AllReduce(halves(y), halves(y), ccl.Prod)
		err := c.Do(ctx, &b)
		want := []uint16{0, 0, 0, many + 1}
		assert.True(t, slices.Equal(slices.Repeat(want, copies), all), "%x", all[:4])
		assert.Equal(t, []int32{4}, between)
		assert.Equal(t, []uint16{one, one, one}, y)
		if c.Rank() == 2 {
			assert.Equal(t, want, rooted)
		}
		return err
	})
}
