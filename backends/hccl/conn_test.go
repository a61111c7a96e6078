//go:build hccl && cgo

package hccl_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

// openAlone opens a Conn on device 0, and returns it with a stream and an all-reduce of two int32.
func openAlone(tb testing.TB) (hal.Conn, hal.Stream, []hal.Op) {
	tb.Helper()
	d := vendor.OpenDevice(tb, 0)
	conn, err := hccl.New().Open(tb.Context(),
		hal.Config{Settings: hal.Settings{Logger: slog.Default()}, Group: standin.Alone{}, Device: d})
	require.NoError(tb, err)
	stream, err := d.NewStream()
	require.NoError(tb, err)
	address, err := d.Alloc(8)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, errors.Join(conn.Close(), d.Free(address), d.FreeStream(stream))) })
	memory := hal.Mem{Addr: address, Size: 8}
	return conn, stream, []hal.Op{{Kind: hal.AllReduce, DType: hal.Int32, Reduce: hal.Sum, Count: 2, Dst: memory, Src: memory}}
}

func TestEventsAreRecycledAndBounded(t *testing.T) {
	m := standin.Open(t, "hccl")
	conn, stream, ops := openAlone(t)
	for range 1200 {
		_, err := conn.Submit(t.Context(), stream, ops)
		require.NoError(t, err)
	}
	last, err := conn.Submit(t.Context(), stream, nil)
	require.NoError(t, errors.Join(err, conn.Wait(t.Context(), last)))
	require.NoError(t, conn.Wait(t.Context(), 1))

	m.Stall(standin.Work)
	defer m.Release()
	for range 128 {
		_, err := conn.Submit(t.Context(), stream, ops)
		require.NoError(t, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = conn.Submit(ctx, stream, ops)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, 128, m.Live()["event"])
}

func TestAWarmBatchIsOneDirectCallAndNoAllocation(t *testing.T) {
	m := standin.Open(t, "hccl")
	conn, stream, ops := openAlone(t)
	lastThread := standin.Function(t, "hccl", "libstandin-ascend.so", "standin_last_thread")
	ctx := t.Context()
	ops = slices.Repeat(ops, 3)
	var calls int64
	once := func() {
		before := runtime.NumCgoCall()
		ticket, err := conn.Submit(ctx, stream, ops)
		calls = runtime.NumCgoCall() - before
		if err != nil || conn.Wait(ctx, ticket) != nil {
			t.Fail()
		}
	}
	once()
	// Earlier tests have given threads to other devices. Each of those is held here, until we get another.
	direct := make(chan bool)
	for tries := 0; ; tries++ {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			once()
			direct <- lastThread(0) == syscall.Gettid()
			<-ctx.Done()
		}()
		if <-direct {
			break
		}
		require.Less(t, tries, 200, "every batch is handed to another thread")
	}
	assert.EqualValues(t, 1, calls)
	m.SetNoWork(true)
	defer m.SetNoWork(false)
	assert.Zero(t, testing.AllocsPerRun(200, once))
}

func BenchmarkSubmit(b *testing.B) {
	m := standin.Open(b, "hccl")
	conn, stream, ops := openAlone(b)
	ctx := b.Context()
	ticket, err := conn.Submit(ctx, stream, ops)
	require.NoError(b, errors.Join(err, conn.Wait(ctx, ticket)))
	m.SetNoWork(true)
	defer m.SetNoWork(false)
	b.ReportAllocs()
	before := runtime.NumCgoCall()
	for b.Loop() {
		if _, err := conn.Submit(ctx, stream, ops); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(runtime.NumCgoCall()-before)/float64(b.N), "cgo-calls/op")
	baseline := standin.Function(b, "hccl", "libbaseline.so", "baseline_all_reduce")
	start := time.Now()
	require.Zero(b, baseline(b.N))
	b.ReportMetric(float64(b.Elapsed()-time.Since(start))/float64(b.N), "ns-over-C")
}

func TestTheRestOfACancelledBatchIsNotIssued(t *testing.T) {
	m := standin.Open(t, "hccl")
	conn, stream, ops := openAlone(t)
	m.Stall("HcclAllReduce")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		m.AwaitStalled(t, 1)
	}()
	_, err := conn.Submit(ctx, stream, append(ops, hal.Op{Kind: hal.Barrier}))
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, conn.Close(), hal.ErrBackend)
	m.Release()
	assert.NoError(t, conn.Close())
	assert.Equal(t, 1, m.Calls()["HcclAllReduce"])
}

func TestStreamZeroFollowsTheDefaultStream(t *testing.T) {
	t.Setenv("STANDIN_LAG_US", "60000000") // so that what nothing waits for has not run
	standin.Open(t, "hccl")
	kernel := standin.Function(t, "hccl", "libacl_rt.so", "standin_kernel")
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		memory, err := c.Alloc(16, ccl.Int8)
		if err != nil {
			return err
		}
		assert.Zero(t, kernel(int(memory.Addr())))
		var b ccl.Batch
		b.AllReduce(memory.Sub(8, 16), memory.Sub(0, 8), ccl.Sum)
		work, err := c.Enqueue(ctx, 0, &b)
		if err != nil {
			return err
		}
		got := make([]int8, 8)
		err = errors.Join(work.Wait(), c.Copy(ctx, ccl.Slice(got), memory.Sub(8, 16)))
		assert.Equal(t, slices.Repeat([]int8{1}, 8), got)
		return err
	}, vendor.Options()...))
}

func TestAFailedSyncLeavesNothingRunning(t *testing.T) {
	t.Setenv("STANDIN_LAG_US", "60000000")
	m := standin.Open(t, "hccl")
	d := vendor.OpenDevice(t, 0)
	address, err := d.Alloc(2)
	require.NoError(t, err)
	require.NoError(t, d.Copy(0, hal.Mem{Addr: address, Size: 1}, hal.Mem{Addr: address + 1, Size: 1}))
	m.Fail("aclrtStreamQuery", 1)
	assert.ErrorContains(t, d.Sync(t.Context(), 0), "aclrtStreamQuery")
	assert.NoError(t, d.Free(address))
}
