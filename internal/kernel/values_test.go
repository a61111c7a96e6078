package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

// edges returns the encodings where arithmetic has special cases, each with both signs.
func edges(t hal.DType) []uint64 {
	sign := uint64(1) << (8*t.Size() - 1)
	values := []uint64{0, 1, 2, 3, sign - 1, sign - 2, sign / 2}
	if t.IsFloat() {
		top, one := bitsOf(t, math.Inf(1)), bitsOf(t, 1)
		leastNormal := bitsOf(t, 2) - one
		values = append(values, top-1, top, top+1, bitsOf(t, math.NaN()), one, one+1, leastNormal-1, leastNormal)
	}
	for _, v := range values {
		values = append(values, v|sign)
	}
	return values
}

// fill mixes arbitrary bits, edges and values of like magnitude, whose sums need rounding. Some
// buffers get only the last kind, since kernels take another path where there is no NaN.
func fill(random *rand.Rand, t hal.DType, b []byte) []byte {
	special, kinds := edges(t), []int{3, 8, 1000}[random.IntN(3)]
	for i := range len(b) / t.Size() {
		bits := random.Uint64()
		if kind := random.IntN(kinds); kind == 0 {
			bits = special[random.IntN(len(special))]
		} else if kind > 1 && t.IsFloat() {
			bits = bitsOf(t, random.Float64()*8-4)
		}
		put(b, t.Size(), i, bits)
	}
	return b
}

// requireSame names the first element that differs, and what it was made from.
func requireSame(t require.TestingT, dtype hal.DType, what string, want, got []byte, srcs ...[]byte) {
	if bytes.Equal(want, got) {
		return
	}
	require.Len(t, got, len(want))
	size := dtype.Size()
	n := len(want) / size
	for i := range n {
		if w, g := get(want, size, i), get(got, size, i); w != g {
			var inputs []uint64
			for _, src := range srcs {
				inputs = append(inputs, get(src, len(src)/n, i))
			}
			require.Failf(t, "wrong element", "%s %v, element %d of %d: want %#x, got %#x, from %#x", what, dtype, i, n, w, g, inputs)
			t.FailNow()
		}
	}
}

// fenced is a buffer at a chosen distance from a cache line, between bytes that must not change.
type fenced struct {
	data          []byte
	before, after []byte
}

func newFenced(offset, n int) fenced {
	all := bytes.Repeat([]byte{0xA5}, n+offset+8*cacheLine)
	start := 2*cacheLine + int(-address(all)%cacheLine) + offset
	return fenced{all[start : start+n], all[:start], all[start+n:]}
}

func (f fenced) requireIntact(t require.TestingT) {
	require.Equal(t, len(f.before), bytes.Count(f.before, []byte{0xA5}), "wrote before the buffer")
	require.Equal(t, len(f.after), bytes.Count(f.after, []byte{0xA5}), "wrote past the buffer")
}
