package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/ccl/ccl/hal"
)

func everyEncoding(t hal.DType) []byte {
	b := make([]byte, t.Size()<<(8*t.Size()))
	for i := range len(b) / t.Size() {
		put(b, t.Size(), i, uint64(i))
	}
	return b
}

func TestWidenEveryValue(t *testing.T) {
	for _, dtype := range narrowTypes {
		src := everyEncoding(dtype)
		want := referenceConvert(dtype, hal.Float32, src)
		for _, m := range available() {
			got := make([]byte, len(want))
			m.widen(dtype, got, src)
			requireSame(t, hal.Float32, m.name+" "+dtype.String()+" to", want, got, src)
		}
	}
}

// boundaries returns each value of the format and each point halfway between two, with their
// float32 neighbours, and then both ends of every float32 exponent, NaNs included.
func boundaries(t hal.DType) []byte {
	var values []uint64
	around := func(bits uint32) {
		for _, b := range []uint32{bits - 1, bits, bits + 1} {
			values = append(values, uint64(b), uint64(b^1<<31))
		}
	}
	rungs := formats[t].ladder
	for i, x := range rungs[1:] {
		around(math.Float32bits(float32(x)))
		around(math.Float32bits(float32((rungs[i] + x) / 2)))
	}
	for i := range uint32(512) {
		around(i << 22)
	}
	return pack(4, values...)
}

func TestNarrowEveryBoundary(t *testing.T) {
	for _, dtype := range narrowTypes {
		src := boundaries(dtype)
		want := referenceConvert(hal.Float32, dtype, src)
		for _, m := range available() {
			got := make([]byte, len(want))
			m.narrow(dtype, got, src)
			requireSame(t, dtype, m.name+" to", want, got, src)
		}
	}
}

func TestNarrowKnownValues(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	for _, c := range []struct {
		x    float64
		want [4]uint64 // as in narrowTypes
	}{
		{1, [4]uint64{0x3C00, 0x3F80, 0x38, 0x3C}},
		{math.Copysign(0, -1), [4]uint64{0x8000, 0x8000, 0x80, 0x80}},
		{0x1p-9, [4]uint64{0x1800, 0x3B00, 0x01, 0x18}},
		{0x1p-24, [4]uint64{0x0001, 0x3380, 0x00, 0x00}},
		{448, [4]uint64{0x5F00, 0x43E0, 0x7E, 0x5F}},
		{480, [4]uint64{0x5F80, 0x43F0, 0x7E, 0x60}},
		{65504, [4]uint64{0x7BFF, 0x4780, 0x7E, 0x7B}},
		{65520, [4]uint64{0x7C00, 0x4780, 0x7E, 0x7B}},
		{inf, [4]uint64{0x7C00, 0x7F80, 0x7E, 0x7B}},
		{-inf, [4]uint64{0xFC00, 0xFF80, 0xFE, 0xFB}},
		{-nan, [4]uint64{0x7E00, 0x7FC0, 0x7F, 0x7E}},
	} {
		for i, dtype := range narrowTypes {
			got := make([]byte, dtype.Size())
			Narrow(dtype, got, pack(4, uint64(math.Float32bits(float32(c.x)))))
			assert.Equal(t, c.want[i], get(got, len(got), 0), "%v as %v", c.x, dtype)
			assert.Equal(t, c.want[i], bitsOf(dtype, c.x), "the reference's %v as %v", c.x, dtype)
		}
	}
}

func TestConvertAnyLayout(t *testing.T) {
	forEachImplementation(t, func(t *testing.T, m *implementation) {
		rapid.Check(t, func(t *rapid.T) {
			random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
			dtype := rapid.SampledFrom(narrowTypes).Draw(t, "type")
			n := rapid.IntRange(0, 600).Draw(t, "elements")
			small := newFenced(rapid.IntRange(0, 63).Draw(t, "narrow offset")*dtype.Size(), n*dtype.Size())
			wide := newFenced(rapid.IntRange(0, 15).Draw(t, "wide offset")*4, n*4)

			want := referenceConvert(dtype, hal.Float32, fill(random, dtype, small.data))
			m.widen(dtype, wide.data, small.data)
			requireSame(t, hal.Float32, "widen to", want, wide.data, small.data)

			want = referenceConvert(hal.Float32, dtype, fill(random, hal.Float32, wide.data))
			m.narrow(dtype, small.data, wide.data)
			requireSame(t, dtype, "narrow to", want, small.data, wide.data)
			small.requireIntact(t)
			wide.requireIntact(t)
		})
	})
}
