package scratch_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/test/simulator"
)

func TestCopier(t *testing.T) {
	const chunk = 768
	const n = 3*chunk + 1
	b := simulator.New(simulator.Library{})
	d, err := b.OpenDevice(hal.Settings{}, 0)
	require.NoError(t, err)
	addr, err := d.Alloc(2 * n)
	require.NoError(t, err)
	c, memory := scratch.NewCopierSize(d, chunk), hal.Mem{Addr: addr, Size: 2 * n}
	for _, move := range [][2]int{{0, 1}, {1, 0}, {0, chunk + 1}, {chunk + 1, 0}, {0, n}, {5, 5}} {
		t.Run(fmt.Sprint(move), func(t *testing.T) {
			want, got := make([]byte, 2*n), make([]byte, 2*n)
			for i := range want {
				want[i] = byte(i % 251)
			}
			require.NoError(t, c.Copy(t.Context(), memory, hal.HostMem(want)))
			require.NoError(t, c.Copy(t.Context(), memory.Slice(move[1], move[1]+n), memory.Slice(move[0], move[0]+n)))
			require.NoError(t, c.Copy(t.Context(), hal.HostMem(got), memory))
			copy(want[move[1]:], want[move[0]:move[0]+n])
			assert.Equal(t, want, got)
		})
	}
	require.NoError(t, errors.Join(c.Close(), c.Close(), d.Free(addr), b.Fault()))
	require.ErrorIs(t, c.Copy(t.Context(), memory, hal.HostMem(make([]byte, 2*n))), hal.ErrAborted)
	live, _ := b.Usage()
	assert.Zero(t, live)
}

func TestAFailedCopyKeepsItsPinnedMemory(t *testing.T) {
	stall := true
	b := simulator.New(simulator.Library{Hook: func(_ int, call string, _ []hal.Op) error {
		if call == "Sync" && stall {
			return context.Canceled
		}
		return nil
	}})
	d, err := b.OpenDevice(hal.Settings{}, 0)
	require.NoError(t, err)
	addr, err := d.Alloc(2)
	require.NoError(t, err)
	c, memory := scratch.NewCopier(d), hal.Mem{Addr: addr, Size: 2}
	require.ErrorIs(t, c.Copy(t.Context(), memory.Slice(0, 1), hal.HostMem([]byte{1})), context.Canceled)
	stall = false
	require.NoError(t, c.Copy(t.Context(), memory.Slice(1, 2), hal.HostMem([]byte{2})))
	require.NoError(t, c.Close()) // only now does the first copy run

	got := make([]byte, 2)
	c = scratch.NewCopier(d)
	require.NoError(t, errors.Join(c.Copy(t.Context(), hal.HostMem(got), memory), c.Close(), b.Fault()))
	assert.Equal(t, []byte{1, 2}, got)
}
