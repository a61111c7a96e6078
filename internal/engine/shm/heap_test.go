package shm

import (
	"bytes"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPrivateHeap(t *testing.T) { checkHeap(t, new(Heap)) }

// checkHeap allocates and frees at random. Each allocation must come zeroed, and keep what is written to it.
func checkHeap(t *testing.T, h *Heap) {
	rapid.Check(t, func(t *rapid.T) {
		var held [][]byte
		free := func(i int) {
			b := held[i]
			require.Equal(t, len(b), bytes.Count(b, b[:1]))
			require.NotZero(t, b[0])
			require.Error(t, h.Free(address(b)+1))
			require.NoError(t, h.Free(address(b)))
			require.Error(t, h.Free(address(b)))
			held = slices.Delete(held, i, i+1)
		}
		for step := range 60 {
			if len(held) > 0 && rapid.IntRange(0, 2).Draw(t, "action") == 0 {
				free(rapid.IntRange(0, len(held)-1).Draw(t, "which"))
				continue
			}
			size := rapid.SampledFrom([]int{1, 4096, 4097, 68 << 10, 72 << 10}).Draw(t, "size")
			b, err := h.Alloc(size)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(b, []byte{0}))
			require.Zero(t, address(b)%uintptr(os.Getpagesize()))
			copy(b, bytes.Repeat([]byte{byte(step + 1)}, size))
			held = append(held, b)
		}
		for len(held) > 0 {
			free(0)
		}
		assert.Empty(t, h.chunks)
		assert.Zero(t, h.count(0))
	})
}

func TestAbsurdSizeIsRefused(t *testing.T) {
	_, err := new(Heap).Alloc(math.MaxInt)
	assert.ErrorContains(t, err, "out of memory")
}
