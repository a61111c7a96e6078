//go:build oneccl && cgo && reallibs

package oneccl_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
)

// These tests run the shim on a real SYCL runtime, under testdata/onerank.cpp. ci/real-sycl prepares both.

func call(t *testing.T, symbol string, argument int) int {
	t.Helper()
	return standin.Function(t, "oneccl", "libccl.so.2", symbol)(argument)
}

func TestRealSuite(t *testing.T) {
	require.NoError(t, ccl.Run(t.Context(), 1, haltest.CheckComm, vendor.Options()...))
	assert.Panics(t, func() {
		var missing *int
		*missing = 1 // which ends the process if the runtime has taken Go's signal handler
	})
}

func TestRealMemory(t *testing.T) {
	const size = 1 << 20
	d := vendor.OpenDevice(t, 0)
	pinned, err := d.AllocPinned(size)
	require.NoError(t, err)
	for range 3 { // the runtime hands out the dirtied memory again
		addr, err := d.Alloc(size)
		require.NoError(t, err)
		host, memory := hal.HostMem(pinned), hal.Mem{Addr: addr, Size: size}
		require.NoError(t, errors.Join(d.Copy(0, host, memory), d.Sync(t.Context(), 0)))
		require.Equal(t, make([]byte, size), pinned)
		for i := range pinned {
			pinned[i] = 0xff
		}
		require.NoError(t, errors.Join(d.Copy(0, memory, host), d.Sync(t.Context(), 0), d.Free(addr)))
	}
	require.NoError(t, d.FreePinned(pinned))
	_, err = d.Alloc(1 << 60)
	assert.ErrorContains(t, err, "cannot allocate")
}

func TestRealQueuesOfTheCaller(t *testing.T) {
	first, second := call(t, "test_new_queue", 0), call(t, "test_new_queue", 0)
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		memory, err := c.Alloc(3, ccl.Int32)
		if err != nil {
			return err
		}
		values := []int32{7, 0, 0}
		assert.NoError(t, c.Copy(ctx, memory, ccl.Slice(values)))
		var one, two ccl.Batch
		one.AllReduce(memory.Sub(1, 2), memory.Sub(0, 1), ccl.Sum)
		two.AllReduce(memory.Sub(2, 3), memory.Sub(1, 2), ccl.Sum)
		for kind, reason := range map[int]string{1: "not in order", 2: "default context"} {
			_, err := c.Enqueue(ctx, uintptr(call(t, "test_new_queue", kind)), &one)
			assert.ErrorContains(t, err, reason)
		}

		call(t, "test_hold", first)
		_, err1 := c.Enqueue(ctx, uintptr(first), &one)
		work, err2 := c.Enqueue(ctx, uintptr(second), &two)
		if err := errors.Join(err1, err2); err != nil {
			call(t, "test_release", 0)
			return err
		}
		done := make(chan error, 1)
		go func() { done <- work.Wait() }()
		time.Sleep(300 * time.Millisecond)
		assert.Empty(t, done, "the second batch did not wait for the first")
		call(t, "test_release", 0)
		assert.NoError(t, errors.Join(<-done, c.Copy(ctx, ccl.Slice(values), memory)))
		assert.Equal(t, []int32{7, 7, 7}, values)
		return nil
	}, vendor.Options()...))
}

func TestRealFailureOfQueuedWork(t *testing.T) {
	d := vendor.OpenDevice(t, 0)
	queue, err := d.NewStream()
	require.NoError(t, err)

	call(t, "test_hold", int(queue))
	short, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, d.Sync(short, queue), context.DeadlineExceeded)
	call(t, "test_release", 0)

	call(t, "test_fail", int(queue))
	for range 2 {
		assert.ErrorContains(t, d.Sync(t.Context(), queue), "the kernel failed")
	}
	require.NoError(t, d.FreeStream(queue))
	for range 8 { // more than are spare
		fresh, err := d.NewStream()
		require.NoError(t, err)
		require.NoError(t, d.Sync(t.Context(), fresh), "the failed queue was handed out again")
		t.Cleanup(func() { assert.NoError(t, d.FreeStream(fresh)) })
	}
}
