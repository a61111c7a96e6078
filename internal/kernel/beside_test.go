package kernel

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl/hal"
)

func TestReduceBesideIsAReductionAndACopy(t *testing.T) {
	noise := make([]byte, 16<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rapid.Check(t, func(t *rapid.T) {
		dtype, op := rapid.SampledFrom(hal.DTypes()).Draw(t, "type"), rapid.SampledFrom(hal.ReduceOps()).Draw(t, "op")
		n := rapid.SampledFrom([]int{3 << 10, 1 << 10, 0, 2000}).Draw(t, "bytes")
		at := rapid.SampledFrom([]int{0, 64, 8}).Draw(t, "offset")
		from := noise[8<<10:][:rapid.IntRange(0, 4<<10).Draw(t, "copied")]
		srcs := [][]byte{noise[:n], noise[4<<10:][:n]}

		got, want := make([]byte, 16<<10), make([]byte, 16<<10)
		ReduceBeside(dtype, op, got[at:at+n], srcs, 2, got[8<<10:], from)
		Reduce(dtype, op, want[at:at+n], srcs, 2)
		copy(want[8<<10:], from)
		require.True(t, bytes.Equal(want, got))
	})
}
