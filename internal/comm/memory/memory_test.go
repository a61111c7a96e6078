package memory

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/test/simulator"
)

func alloc(t *testing.T, m *Memory) *call.Buffer {
	addr, err := m.Alloc(64)
	require.NoError(t, err)
	return new(call.DeviceBuffer(addr, 64, hal.Uint8))
}

func TestALeaseKeepsItsBlocksAndForgetsFreedOnes(t *testing.T) {
	var m Memory
	b, other, lease := alloc(t, &m), alloc(t, &m), m.NewLease()
	for range 2 { // the second time without the lock
		_, err := lease.Resolve(b.Addr+8, 56)
		require.NoError(t, err)
		require.ErrorContains(t, m.Free(b), "in use")
		lease.Release()
	}
	_, err := lease.Resolve(b.Addr+8, 57)
	require.ErrorContains(t, err, "1 bytes past the end")
	require.NoError(t, m.Free(other))
	lease.Release()
	require.NoError(t, m.Free(b))
	_, err = lease.Resolve(b.Addr, 1)
	require.ErrorContains(t, err, "was freed")
	require.NoError(t, m.Close())
}

func TestAHoldPutsOffFreeing(t *testing.T) {
	backend := simulator.New(simulator.Library{})
	device, err := backend.OpenDevice(hal.Settings{}, 0)
	require.NoError(t, err)
	allocated := func() int {
		live, _ := backend.Usage()
		return live.Device
	}
	var m Memory
	m.SetDevice(device)
	b := alloc(t, &m)
	m.Hold()
	m.Hold()
	require.NoError(t, m.Free(b))
	require.NoError(t, m.Unhold())
	assert.Equal(t, 64, allocated())
	require.NoError(t, m.Unhold())
	assert.Zero(t, allocated())

	alloc(t, &m)
	require.NoError(t, m.Close())
	assert.Zero(t, allocated())
	_, err = m.Alloc(1)
	assert.ErrorIs(t, err, hal.ErrAborted)
}
