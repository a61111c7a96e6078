package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl/hal"
)

// checkReduce compares every implementation with the reference, with and without streaming.
func checkReduce(t *testing.T, dtype hal.DType, op hal.ReduceOp, ranks int, srcs ...[]byte) {
	want := referenceReduce(dtype, op, srcs, ranks)
	for _, m := range available() {
		for _, stream := range []bool{false, true} {
			dst := newFenced(dtype.Size(), len(want))
			m.reduce(dtype, op, dst.data, srcs, ranks, stream)
			requireSame(t, dtype, m.name+" "+op.String(), want, dst.data, srcs...)
			dst.requireIntact(t)
		}
	}
}

func allPairs(size int, values []uint64) (a, b []byte) {
	var left, right []uint64
	for _, x := range values {
		for _, y := range values {
			left, right = append(left, x), append(right, y)
		}
	}
	return pack(size, left...), pack(size, right...)
}

func TestReduceEdges(t *testing.T) {
	for _, dtype := range hal.DTypes() {
		a, b := allPairs(dtype.Size(), edges(dtype))
		for _, op := range hal.ReduceOps() {
			checkReduce(t, dtype, op, 1, a)
			checkReduce(t, dtype, op, 2, a, b)
			checkReduce(t, dtype, op, 3, a, b, a)
		}
		for _, ranks := range []int{7, 200, 70000, math.MaxInt32} {
			checkReduce(t, dtype, hal.Avg, ranks, a, b)
		}
	}
}

func TestReduceEveryFloat8Pair(t *testing.T) {
	values := make([]uint64, 256)
	for i := range values {
		values[i] = uint64(i)
	}
	a, b := allPairs(1, values)
	for _, op := range hal.ReduceOps() {
		checkReduce(t, hal.Float8E4M3, op, 3, a, b)
		checkReduce(t, hal.Float8E5M2, op, 3, a, b)
	}
}

// Reductions round with their own code, so they too are taken to every boundary: each value plus
// half a step, and plus a little more or less than that.
func TestReduceRoundsEvery16BitValue(t *testing.T) {
	for _, dtype := range []hal.DType{hal.Float16, hal.BFloat16} {
		values := everyEncoding(dtype)
		half, nudge := make([]byte, len(values)), make([]byte, len(values))
		for _, scale := range []float64{0, 0x1p-13, -0x1p-13} {
			for i := range uint64(1 << 16) {
				step := valueOf(dtype, (i+1)&0xFFFF) - valueOf(dtype, i)
				put(half, 2, int(i), bitsOf(dtype, step/2))
				put(nudge, 2, int(i), bitsOf(dtype, step*scale))
			}
			checkReduce(t, dtype, hal.Sum, 3, values, half, nudge)
		}
		checkReduce(t, dtype, hal.Sum, 2, values, half)
		checkReduce(t, dtype, hal.Avg, 2, values) // ties among the denormals
		checkReduce(t, dtype, hal.Avg, 3, values)
	}
}

// A lone NaN in any lane of any accumulator must be noticed.
func TestReduceFindsEachNaN(t *testing.T) {
	const n = 128
	for _, dtype := range append([]hal.DType{hal.Float32, hal.Float64}, narrowTypes...) {
		zeros := make([]byte, n*dtype.Size())
		for _, m := range available() {
			for i := range n {
				src, want, got := slices.Clone(zeros), slices.Clone(zeros), slices.Clone(zeros)
				put(src, dtype.Size(), i, math.MaxUint64)
				put(want, dtype.Size(), i, bitsOf(dtype, math.NaN()))
				for _, op := range hal.ReduceOps() {
					m.reduce(dtype, op, got, [][]byte{zeros, src}, 2, false)
					requireSame(t, dtype, m.name+" "+op.String(), want, got, src)
				}
			}
		}
	}
}

func TestReduceKnownValues(t *testing.T) {
	for name, c := range map[string]struct {
		dtype  hal.DType
		op     hal.ReduceOp
		ranks  int
		inputs []uint64
		want   uint64
	}{
		"2048+1+1 rounds once":        {hal.Float16, hal.Sum, 3, []uint64{0x6800, 0x3C00, 0x3C00}, 0x6801},
		"no overflow before dividing": {hal.Float16, hal.Avg, 2, []uint64{0x7BFF, 0x7BFF}, 0x7BFF},
		"2^24+1+1 folds in order":     {hal.Float32, hal.Sum, 3, []uint64{0x4B800000, 0x3F800000, 0x3F800000}, 0x4B800000},
		"5/3 is not 5*(1/3)":          {hal.Float32, hal.Avg, 3, []uint64{0x40A00000}, 0x3FD55555},
		"denormals are kept":          {hal.Float32, hal.Sum, 2, []uint64{1, 2}, 3},
		"max of zeros":                {hal.BFloat16, hal.Max, 3, []uint64{0x8000, 0, 0x8000}, 0},
		"min of zeros":                {hal.BFloat16, hal.Min, 3, []uint64{0, 0x8000, 0}, 0x8000},
		"448+448 saturates":           {hal.Float8E4M3, hal.Sum, 2, []uint64{0x7E, 0x7E}, 0x7E},
		"infinity saturates":          {hal.Float8E5M2, hal.Min, 2, []uint64{0xFC, 0x3C}, 0xFB},
		"opposite infinities":         {hal.Float8E5M2, hal.Sum, 2, []uint64{0xFC, 0x7C}, 0x7E},
		"-7/2 truncates":              {hal.Int32, hal.Avg, 2, []uint64{0xFFFFFFF9, 0}, 0xFFFFFFFD},
		"100+100 does not wrap":       {hal.Int8, hal.Avg, 2, []uint64{100, 100}, 100},
	} {
		var srcs [][]byte
		for _, bits := range c.inputs {
			srcs = append(srcs, pack(c.dtype.Size(), bits))
		}
		got := make([]byte, c.dtype.Size())
		Reduce(c.dtype, c.op, got, srcs, c.ranks)
		assert.Equal(t, c.want, get(got, len(got), 0), name)
		assert.Equal(t, got, referenceReduce(c.dtype, c.op, srcs, c.ranks), "the reference: %s", name)
	}
}

func TestReduceAnyLayout(t *testing.T) {
	for _, dtype := range hal.DTypes() {
		t.Run(dtype.String(), rapid.MakeCheck(func(t *rapid.T) {
			size := dtype.Size()
			random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
			op := rapid.SampledFrom(hal.ReduceOps()).Draw(t, "op")
			n := rapid.IntRange(0, 9).Draw(t, "blocks")*256 + rapid.IntRange(0, 255/size).Draw(t, "tail")*size
			offsets := rapid.SliceOfN(rapid.IntRange(0, cacheLine/size-1), 2, 10).Draw(t, "offsets")
			alias := rapid.IntRange(0, len(offsets)-1).Draw(t, "destination") // 0 is no source
			ranks := rapid.IntRange(1, 1000).Draw(t, "ranks")
			stream := rapid.Bool().Draw(t, "stream")

			inputs := make([][]byte, len(offsets))
			for i := range inputs {
				inputs[i] = fill(random, dtype, make([]byte, n))
			}
			want := referenceReduce(dtype, op, inputs[1:], ranks)
			for _, m := range available() {
				buffers, data := make([]fenced, len(inputs)), make([][]byte, len(inputs))
				for i, input := range inputs {
					buffers[i] = newFenced(offsets[i]*size, n)
					data[i] = buffers[i].data
					copy(data[i], input)
				}
				m.reduce(dtype, op, data[alias], data[1:], ranks, stream)
				requireSame(t, dtype, m.name, want, data[alias], inputs[1:]...)
				for i, b := range buffers {
					b.requireIntact(t)
					require.True(t, i == alias || bytes.Equal(inputs[i], b.data), "%s changed source %d", m.name, i)
				}
			}
		}))
	}
}

func TestReduceAcrossRuns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		dtype             hal.DType
		sources, elements int
	}{
		{hal.Float64, 2, maxRead/8 + 1},
		{hal.BFloat16, 5, maxRead/8 - 1},
		{hal.Int32, 700, minRun + 37},
		{hal.Float32, 5000, 3},
	} {
		srcs := make([][]byte, c.sources)
		for i := range srcs {
			srcs[i] = make([]byte, c.elements*c.dtype.Size())
			for j := range c.elements {
				bits := random.Uint64()
				if c.dtype.IsFloat() {
					bits = bitsOf(c.dtype, random.NormFloat64())
				}
				put(srcs[i], c.dtype.Size(), j, bits)
			}
		}
		checkReduce(t, c.dtype, hal.Avg, c.sources, srcs...)
	}
}
