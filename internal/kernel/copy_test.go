package kernel

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

// onLine returns n zero bytes from the start of a cache line.
func onLine(n int) []byte {
	b := make([]byte, n+cacheLine)
	return b[-address(b)%cacheLine:][:n]
}

func TestReduceAndCopyIsAReductionAndACopy(t *testing.T) {
	const half = 2 << 10
	cases := []struct {
		at, reduced, copied int
		stream, inPlace     bool
	}{
		{0, 1024, 1024, true, false}, {64, 1024, 1024, false, true}, {0, 1000, 600, true, false}, {8, 520, 1001, false, false},
		{8, 512, 512, true, false}, {0, 512, 0, true, true}, {0, 0, 300, false, false}, {0, 248, 248, false, false},
	}
	random := rand.New(rand.NewPCG(5, 6))
	a, b, from := make([]byte, half), make([]byte, half), make([]byte, half)
	for _, dtype := range hal.DTypes() {
		fill(random, dtype, a)
		fill(random, dtype, b)
		fill(random, hal.Uint8, from)
		for _, op := range hal.ReduceOps() {
			result := referenceReduce(dtype, op, [][]byte{a, b}, 3)
			for _, c := range cases {
				want := make([]byte, 2*half)
				copy(want[c.at:], result[:c.reduced])
				copy(want[half+1:], from[:c.copied])
				for _, m := range available() {
					got := onLine(2 * half)
					dst, first := got[c.at:][:c.reduced], a[:c.reduced]
					if c.inPlace {
						first = dst[:copy(dst, first)]
					}
					m.reduceAndCopy(dtype, op, dst, first, b[:c.reduced], 3, got[half+1:], from[:c.copied], c.stream && canStream)
					require.True(t, bytes.Equal(want, got), "%s %v of %v, %+v", m.name, op, dtype, c)
				}
			}
		}
	}
}

// Two ranks each put their own source first.
func TestTwoSourcesGiveTheSameBitsInEitherOrder(t *testing.T) {
	for _, dtype := range hal.DTypes() {
		a, b := allPairs(dtype.Size(), edges(dtype))
		for _, op := range hal.ReduceOps() {
			want := referenceReduce(dtype, op, [][]byte{a, b}, 2)
			for _, m := range available() {
				got := make([]byte, len(a))
				m.reduceAndCopy(dtype, op, got, b, a, 2, make([]byte, len(a)), a, false)
				requireSame(t, dtype, m.name+" "+op.String(), want, got, b, a)
			}
		}
	}
}
