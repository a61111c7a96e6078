package kernel

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl/hal"
)

// CI names the implementation that it means to test, so that a fallback cannot pass for it.
func TestName(t *testing.T) {
	assert.Contains(t, []string{"avx512", "avx2", "neon", "portable"}, Name())
	if want := os.Getenv("CCL_TEST_KERNEL"); want != "" {
		assert.Equal(t, want, Name())
	}
	Pause()
}

func TestCommonTypesHaveAssembly(t *testing.T) {
	for _, m := range vectorImplementations() {
		for _, dtype := range []hal.DType{hal.Float32, hal.Float64, hal.Float16, hal.BFloat16, hal.Int32} {
			for _, op := range hal.ReduceOps() {
				if dtype.IsFloat() || op != hal.Avg { // a mean of integers needs a wider sum
					assert.NotZero(t, m.kernels[dtype][op], "%s %v %v", m.name, dtype, op)
				}
			}
		}
	}
}

func TestStreamIsCopy(t *testing.T) {
	const room = 8 * minStream
	forEachImplementation(t, func(t *testing.T, m *implementation) {
		rapid.Check(t, func(t *rapid.T) {
			got := make([]byte, 2*room)
			_, _ = rand.NewChaCha8([32]byte{}).Read(got)
			want := slices.Clone(got)
			to, from := rapid.IntRange(0, room).Draw(t, "to"), room-rapid.IntRange(0, room).Draw(t, "from")
			n := rapid.IntRange(0, 3).Draw(t, "blocks")*minStream + rapid.IntRange(0, 300).Draw(t, "tail")
			k := max(n+rapid.IntRange(-2, 2).Draw(t, "longer source"), 0)
			copy(want[to:to+n], want[from:from+k])
			m.stream(got[to:to+n], got[from:from+k])
			requireSame(t, hal.Uint8, "copy", want, got)
		})
	})
}

func TestNoAllocation(t *testing.T) {
	a, b, wide := make([]byte, 4096), make([]byte, 4096), make([]byte, 4*4096)
	assert.Zero(t, testing.AllocsPerRun(2, func() {
		for dtype := hal.Int8; dtype <= hal.Float8E5M2; dtype++ {
			Reduce(dtype, hal.Sum, a[:8], [][]byte{a[:8], b[:8]}, 2)
			ReduceStream(dtype, hal.Avg, a, [][]byte{a, b, b}, 3)
		}
		for _, dtype := range narrowTypes {
			Widen(dtype, wide, a)
			Narrow(dtype, a, wide[:4096])
		}
		Stream(a, b)
		Reduce(hal.Float32, hal.Sum, a, [][]byte{a, b, b, b, b, b, b, b, b}, 9)
		ReduceAndCopy(hal.Float32, hal.Sum, a, a, b, 2, wide, b, false)
	}))
}

func TestMisusePanicsBeforeWriting(t *testing.T) {
	dst, src := make([]byte, 8, 64), pack(8, 0x3C3C3C3C3C3C3C3C, 0x3C3C3C3C3C3C3C3C)
	two := [][]byte{src[:8], src[8:]}
	for name, misuse := range map[string]func(){
		"no type":         func() { Reduce(0, hal.Sum, dst, two, 1) },
		"no reduction":    func() { Reduce(hal.Float16, 0, dst, two, 1) },
		"past Avg":        func() { Reduce(hal.Float16, widenColumn, dst, two, 1) },
		"no source":       func() { Reduce(hal.Int32, hal.Sum, dst, nil, 1) },
		"no ranks":        func() { Reduce(hal.Int32, hal.Avg, dst, two, 0) },
		"short source":    func() { Reduce(hal.Int32, hal.Sum, dst, [][]byte{src[:8], src[:4]}, 2) },
		"part element":    func() { Reduce(hal.Int32, hal.Sum, dst[:7], [][]byte{src[:7], src[:7]}, 1) },
		"widen float32":   func() { Widen(hal.Float32, dst, src[:4]) },
		"widen too much":  func() { Widen(hal.Float16, dst, src[:6]) },
		"widen a part":    func() { Widen(hal.Float16, dst, src[:3]) },
		"narrow to int":   func() { Narrow(hal.Int16, dst, src[:4]) },
		"narrow too much": func() { Narrow(hal.Float16, dst[:6], src) },
		"narrow a part":   func() { Narrow(hal.Float16, dst, src[:7]) },
	} {
		require.Panics(t, misuse, name)
		require.Equal(t, make([]byte, 64), dst[:64], name)
	}
}
