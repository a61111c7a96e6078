//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

// openAlone opens a conn of one rank, which is closed when the test ends.
func openAlone(tb testing.TB, v standin.Vendor) (hal.Device, hal.Conn) {
	tb.Helper()
	d := v.OpenDevice(tb, 0)
	conn, err := v.New().Open(tb.Context(), hal.Config{Group: standin.Alone{}, Device: d})
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, conn.Close()) })
	return d, conn
}

// allReduce returns a batch on new memory, which is freed when the test ends.
func allReduce(tb testing.TB, d hal.Device) []hal.Op {
	tb.Helper()
	addr, err := d.Alloc(1024)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, d.Free(addr)) })
	m := hal.Mem{Addr: addr, Size: 1024}
	return []hal.Op{{Kind: hal.AllReduce, DType: hal.Float32, Reduce: hal.Sum, Count: 256, Dst: m, Src: m}}
}

func briefly(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestWarmBatchIsOneCgoCallAndNoAllocation(t *testing.T) {
	eachVendor(t, func(t *testing.T, v standin.Vendor, m *standin.Model) {
		d, conn := openAlone(t, v)
		reduce := allReduce(t, d)[0]
		ops := []hal.Op{{Kind: hal.Send, DType: hal.Int8, Count: 1}, {Kind: hal.Recv, DType: hal.Int8, Count: 1}, reduce, reduce}
		m.SetNoWork(true)
		defer m.SetNoWork(false)
		ctx := t.Context()
		var ticket hal.Ticket
		var err error
		submit := func() { ticket, err = conn.Submit(ctx, 0, ops) }
		submit()
		before := runtime.NumCgoCall()
		for range 100 {
			submit()
		}
		assert.EqualValues(t, 100, runtime.NumCgoCall()-before)
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			submit()
			err = errors.Join(err, d.(hal.StreamChecker).CheckStream(0), conn.Wait(ctx, ticket),
				d.Copy(0, reduce.Dst.Slice(0, 8), reduce.Src.Slice(8, 16)), d.Sync(ctx, 0))
		}))
		assert.NoError(t, err)
	})
}

func TestEventsAreBoundedWhenNothingWaits(t *testing.T) {
	m := standin.Open(t, "nccl")
	d, conn := openAlone(t, nvidia)
	m.Stall(standin.Work)
	first, err := conn.Submit(t.Context(), 0, allReduce(t, d))
	require.NoError(t, err)
	last := make(chan hal.Ticket)
	go func() {
		var ticket hal.Ticket
		for range 3000 {
			ticket, _ = conn.Submit(t.Context(), 0, nil)
		}
		last <- ticket
	}()
	require.Eventually(t, func() bool { return m.Live()["event"] == 1024 }, standin.Timeout, time.Millisecond)
	m.Release()
	assert.Equal(t, first+3000, <-last)
	assert.NoError(t, conn.Wait(t.Context(), first+3000))
	assert.NoError(t, conn.Wait(t.Context(), first))
	assert.Equal(t, 1024, m.Live()["event"])
}

func TestWaitDoesNotWaitForLaterBatches(t *testing.T) {
	t.Setenv("STANDIN_LAUNCH_US", "3600000000")
	m := standin.Open(t, "nccl")
	d, conn := openAlone(t, nvidia)
	ops := allReduce(t, d)
	first, err := conn.Submit(t.Context(), 0, nil)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	submitted := make(chan error)
	go func() {
		_, err := conn.Submit(ctx, 0, ops)
		submitted <- err
	}()
	require.Eventually(t, func() bool { return m.Calls()["ncclAllReduce"] == 1 }, standin.Timeout, time.Millisecond)
	assert.NoError(t, conn.Wait(t.Context(), first))
	cancel()
	assert.ErrorIs(t, <-submitted, context.Canceled)
}

// Older libraries keep a call that is in progress in its thread, and the stand-ins check that it ends there.
func TestSlowLaunchesKeepTheirThread(t *testing.T) {
	t.Setenv("STANDIN_LAUNCH_US", "20000")
	eachMode(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		require.NoError(t, ccl.Run(t.Context(), 7, func(ctx context.Context, c *ccl.Comm) error {
			return errors.Join(sum(ctx, c), sum(ctx, c), sum(ctx, c))
		}, v.Options()...))
	})
}

func TestCancelDuringLaunch(t *testing.T) {
	t.Setenv("STANDIN_LAUNCH_US", "3600000000")
	eachMode(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for range 2 { // the second finds what the first left on the thread
			d, conn := openAlone(t, v)
			_, err := conn.Submit(briefly(t), 0, allReduce(t, d))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NoError(t, conn.(hal.Aborter).Abort())
			require.NoError(t, conn.Close())
		}
	})
}

// deserted is rank 0 of two, whose peer agrees to everything and never joins.
type deserted struct{ hal.Group }

func (deserted) Rank() int    { return 0 }
func (deserted) Size() int    { return 2 }
func (deserted) Hosts() []int { return []int{0, 0} }

func (deserted) Connect(context.Context) ([]net.Conn, error) { return nil, nil }

func (deserted) Exchange(_ context.Context, mine []byte) ([][]byte, error) {
	return [][]byte{mine, mine}, nil
}

func TestCancelDuringOpen(t *testing.T) {
	eachMode(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		_, err := v.New().Open(briefly(t), hal.Config{Group: deserted{}, Device: v.OpenDevice(t, 0)})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestBlockedLibraryDoesNotBlockTheCaller(t *testing.T) {
	t.Run("opening", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		m.Stall("ncclCommInitRank")
		_, err := nccl27.New().Open(briefly(t), hal.Config{Group: standin.Alone{}, Device: nccl27.OpenDevice(t, 0)})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		m.Release()
		assert.Eventually(t, func() bool { return m.Calls()["ncclCommAbort"] == 1 }, standin.Timeout, time.Millisecond)
	})
	t.Run("submitting", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		d, conn := openAlone(t, nccl27)
		ops := allReduce(t, d)
		m.Stall("ncclAllReduce")
		_, err := conn.Submit(briefly(t), 0, ops)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, conn.(hal.Aborter).Abort())
		assert.Zero(t, m.Calls()["ncclCommAbort"], "an abort beside another call is not safe")
		m.Release()
		assert.NoError(t, conn.Close())
	})
	t.Run("closing", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		_, conn := openAlone(t, nvidia)
		m.Stall("ncclCommDestroy") // as it does until the host's other ranks call it
		assert.NoError(t, conn.Close())
		m.AwaitStalled(t, 1)
		assert.Equal(t, 1, m.Live()["communicator"])
		m.Release()
	})
	t.Run("aborting a call that connects", func(t *testing.T) {
		t.Setenv("STANDIN_LAUNCH_US", "3600000000")
		m := standin.Open(t, "mccl")
		d, conn := openAlone(t, metax)
		m.Stall("mcclCommAbort") // as it may until the host's other ranks call it
		_, err := conn.Submit(briefly(t), 0, allReduce(t, d))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		m.Release()
	})
}

func TestFreeDoesNotWaitForAStuckCollective(t *testing.T) {
	eachVendor(t, func(t *testing.T, v standin.Vendor, m *standin.Model) {
		d, conn := openAlone(t, v)
		ops := allReduce(t, d)
		addr, err := d.Alloc(8)
		require.NoError(t, err)
		pinned, err := d.AllocPinned(8)
		require.NoError(t, err)

		m.Stall(standin.Work)
		ticket, err := conn.Submit(t.Context(), 0, ops)
		require.NoError(t, err)
		require.NoError(t, d.Free(addr))
		assert.Equal(t, 2, m.Live()["device-memory"])
		m.Release()
		require.NoError(t, conn.Wait(t.Context(), ticket))
		require.NoError(t, d.FreePinned(pinned))
		assert.Equal(t, 1, m.Live()["device-memory"])
	})
}

func TestAllocTakesBackPostponedMemory(t *testing.T) {
	t.Setenv("STANDIN_MEMORY_MIB", "3")
	m := standin.Open(t, "nccl")
	d, conn := openAlone(t, nvidia)
	ops := allReduce(t, d)
	addr, err := d.Alloc(2 << 20)
	require.NoError(t, err)
	_, err = d.Alloc(2 << 20)
	require.ErrorContains(t, err, "cuMemAlloc_v2 returned 2: out of memory")

	m.Stall(standin.Work)
	_, err = conn.Submit(t.Context(), 0, ops)
	require.NoError(t, err)
	require.NoError(t, d.Free(addr))
	m.Release()
	addr, err = d.Alloc(2 << 20)
	require.NoError(t, err)
	assert.NoError(t, d.Free(addr))
}

func TestSplitUsesTheLibraryWhereItCan(t *testing.T) {
	for name, ids := range map[string]int{"nccl": 1, "rccl": 1, "mccl": 2} {
		t.Run(name, func(t *testing.T) {
			m := standin.Open(t, name)
			require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
				child, err := c.Split(ctx, []int{5, -1, 5}[c.Rank()], -c.Rank())
				if child == nil {
					return err
				}
				return errors.Join(sum(ctx, child), child.Close())
			}, vendors[name].Options()...))
			assert.Equal(t, ids, m.Calls()["ncclGetUniqueId"]+m.Calls()["mcclGetUniqueId"])
		})
	}
}

func TestCompletedWorkIsNotAborted(t *testing.T) {
	m := standin.Open(t, "nccl")
	require.NoError(t, ccl.Run(t.Context(), 2, sum, nvidia.Options()...))
	assert.Equal(t, 2, m.Calls()["ncclCommDestroy"])
	assert.Zero(t, m.Calls()["ncclCommAbort"])
}

func TestStagingOverlapsCommunication(t *testing.T) {
	m := standin.Open(t, "nccl")
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		values := ccl.Slice(make([]int32, 16<<20))
		var b ccl.Batch
		b.AllReduce(values, values, ccl.Sum)
		m.Stall(standin.Work)
		work := c.Start(ctx, &b)
		assert.Eventually(t, func() bool { return m.Calls()["ncclAllReduce"] >= 2 }, standin.Timeout, time.Millisecond,
			"the second chunk must be on its way while the first is not done")
		m.Release()
		return work.Wait()
	}, nvidia.Options()...))
}
