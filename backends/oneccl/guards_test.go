//go:build oneccl && cgo

package oneccl_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
)

// join returns the error of a job whose ranks do nothing.
func join(t *testing.T, ranks int) error {
	t.Helper()
	return ccl.Run(t.Context(), ranks, func(context.Context, *ccl.Comm) error { return nil }, vendor.Options()...)
}

func TestJoiningRefusesWhatWouldFailInSilence(t *testing.T) {
	const nullPlugin = "/opt/libplugin.so" // the stand-in takes any path for it
	for name, tc := range map[string]struct {
		env   map[string]string
		ranks int
		kind  error
		text  string
	}{
		"the null plug-in by name":  {map[string]string{"CCL_PLUGIN": "ONECCL_NULL"}, 1, ccl.ErrUnavailable, "null plug-in"},
		"the null plug-in by file":  {map[string]string{"CCL_PLUGIN": "/opt/libccl_null.so"}, 2, ccl.ErrUnavailable, "names oneCCL's null plug-in"},
		"an unknown plug-in":        {map[string]string{"CCL_PLUGIN": "cpu"}, 1, ccl.ErrUnavailable, `CCL_PLUGIN="cpu"`},
		"the CPU plug-in, unasked":  {map[string]string{"STANDIN_NO_SYCL": "1"}, 1, ccl.ErrUnavailable, "took the one for CPUs"},
		"the GPU plug-in, no GPU":   {map[string]string{"CCL_PLUGIN": "ONECCL_LEGACY", "STANDIN_DEVICES": "0"}, 1, ccl.ErrUnavailable, "no Intel GPU"},
		"the null plug-in renamed":  {map[string]string{"CCL_PLUGIN": nullPlugin}, 1, ccl.ErrUnavailable, "a trial sum gave 0, not 1"},
		"the null plug-in, no GPU":  {map[string]string{"CCL_PLUGIN": nullPlugin, "STANDIN_DEVICES": "0"}, 1, ccl.ErrUnavailable, "no Intel GPU"},
		"the stub on GPUs":          {map[string]string{"CCL_BACKEND": "stub"}, 3, ccl.ErrUnavailable, "a trial sum gave 0, not 6"},
		"the stub on the host":      {map[string]string{"CCL_BACKEND": "stub", "CCL_PLUGIN": cpuPlugin}, 1, ccl.ErrUnavailable, "a trial sum gave 0"},
		"a communicator of the CPU": {map[string]string{"STANDIN_FORGET": "1"}, 1, ccl.ErrBackend, "may be one for the CPU"},
		"another thread's GPU":      {map[string]string{"STANDIN_SHIFT": "1"}, 1, ccl.ErrBackend, "on GPU 1, not on GPU 0"},
		"no GPU":                    {map[string]string{"STANDIN_DEVICES": "0"}, 1, ccl.ErrUnavailable, "CCL_PLUGIN=" + cpuPlugin},
		"too few GPUs":              {map[string]string{"STANDIN_DEVICES": "1"}, 2, ccl.ErrUnavailable, "there is no GPU 1"},
		"threads in 2021.17":        {map[string]string{"STANDIN_VERSION": "20211700"}, 2, ccl.ErrUnsupported, "one process for each rank"},
		"threads on the host":       {map[string]string{"CCL_PLUGIN": cpuPlugin}, 2, ccl.ErrUnsupported, "one process for each rank"},
	} {
		t.Run(name, func(t *testing.T) {
			for variable, value := range tc.env {
				t.Setenv(variable, value)
			}
			standin.Open(t, "oneccl")
			err := join(t, tc.ranks)
			require.ErrorIs(t, err, tc.kind)
			assert.ErrorContains(t, err, tc.text)
		})
	}
}

func TestAFailedTrialIsNotBlamedOnThePeer(t *testing.T) {
	t.Setenv("STANDIN_NOTICE_EXIT", "1")
	m := standin.Open(t, "oneccl")
	for range 30 {
		m.Reset()
		m.Fail("gocclSyclAlloc", 4) // the last of the two ranks' trials
		require.ErrorContains(t, join(t, 2), "gocclSyclAlloc")
		m.CheckClean(t)
	}
}

func TestSyncWaitsForTheWorkBehindAFailure(t *testing.T) {
	const size = 64 << 20 // so that the copy outlasts many queries
	m := standin.Open(t, "oneccl")
	d := vendor.OpenDevice(t, 0)
	queue, err := d.NewStream()
	require.NoError(t, err)
	pinned, err := d.AllocPinned(size)
	require.NoError(t, err)
	addr, err := d.Alloc(size)
	require.NoError(t, err)

	standin.Function(t, "oneccl", "libgoccl_sycl.so", "standin_fail_queue")(int(queue))
	require.NoError(t, d.Copy(queue, hal.Mem{Addr: addr, Size: size}, hal.HostMem(pinned)))
	require.ErrorContains(t, d.Sync(t.Context(), queue), "the queue's work has failed")
	require.NoError(t, errors.Join(d.Free(addr), d.FreePinned(pinned)))

	m.Fail("gocclSyclQueueQuery", standin.Always)
	require.ErrorContains(t, d.Sync(t.Context(), queue), "an injected failure", "a query that cannot answer")
	require.NoError(t, d.FreeStream(queue))
}

// NCCL's 6 is a lost peer and its 7 is no failure at all.
func TestResultsHaveTheirOwnMeanings(t *testing.T) {
	for code, meaning := range map[int]string{
		6: "still in progress", 7: "GPU failure", 8: "CPU failure", 9: "out of host memory", 10: "out of GPU memory",
		11: "exception in the plug-in: an injected failure", 12: "not implemented", 13: "unknown result",
	} {
		t.Run(meaning, func(t *testing.T) {
			t.Setenv("STANDIN_RESULT", strconv.Itoa(code))
			m := standin.Open(t, "oneccl")
			m.Fail("onecclAllReduce", 2) // the first is the trial
			err := ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
				return c.AllReduce(ctx, ccl.Slice([]int32{0}), ccl.Slice([]int32{1}), ccl.Sum)
			}, vendor.Options()...)
			require.ErrorIs(t, err, ccl.ErrBackend)
			assert.ErrorContains(t, err, meaning)
			e, ok := errors.AsType[*ccl.Error](err)
			require.True(t, ok)
			assert.Equal(t, code, e.Code)
		})
	}
}

func TestEnqueueRefusesAQueueThatOneCCLWouldMisuse(t *testing.T) {
	standin.Open(t, "oneccl")
	for ordinal, reason := range []string{"not in order", "of another device"} {
		d := vendor.OpenDevice(t, ordinal)
		queue, err := d.NewStream()
		require.NoError(t, err)
		if ordinal == 0 {
			standin.Function(t, "oneccl", "libgoccl_sycl.so", "standin_disorder")(int(queue))
		}
		require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
			buffer, err := c.Alloc(1, ccl.Int32)
			if err != nil {
				return err
			}
			var sum ccl.Batch
			sum.AllReduce(buffer, buffer, ccl.Sum)
			_, err = c.Enqueue(ctx, uintptr(queue), &sum)
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, reason)
			return c.Do(ctx, &sum)
		}, vendor.Options()...))
		require.NoError(t, d.FreeStream(queue))
	}
}

func TestAGPUWithoutFloat64IsNotGivenIt(t *testing.T) {
	t.Setenv("STANDIN_NO_FLOAT64", "1")
	standin.Open(t, "oneccl")
	require.NoError(t, ccl.Run(t.Context(), 2, haltest.CheckComm, vendor.Options()...))
}

func TestCloseSaysWhyMemoryIsKept(t *testing.T) {
	m := standin.Open(t, "oneccl")
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		buffer, err := c.Alloc(1, ccl.Int32)
		if err != nil {
			return err
		}
		m.Stall(standin.Work)
		call, cancel := context.WithCancel(ctx)
		go func() { m.AwaitStalled(t, 1); cancel() }()
		assert.ErrorIs(t, c.AllReduce(call, buffer, buffer, ccl.Sum), context.Canceled)
		assert.ErrorContains(t, c.Close(), "oneCCL cannot abort")
		m.Release()
		return c.Close()
	}, vendor.Options()...))
}

func TestACancelledJoinLeavesNothingBehind(t *testing.T) {
	for _, stalled := range []string{"onecclGetUniqueId", "onecclCommInitRankConfig", standin.Work} {
		m := standin.Open(t, "oneccl")
		m.Stall(stalled)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { m.AwaitStalled(t, 1); cancel() }()
		err := ccl.Run(ctx, 1, func(context.Context, *ccl.Comm) error { return nil }, vendor.Options()...)
		require.ErrorIs(t, err, context.Canceled, stalled)
		m.Release()
		m.CheckClean(t, stalled)
		calls := m.Calls()
		assert.Equal(t, calls["onecclCommInitRankConfig"], calls["onecclCommDestroy"], stalled)
	}
}

func TestAWarmCallAllocatesNothing(t *testing.T) {
	for _, plugin := range []string{"", cpuPlugin} {
		t.Setenv("CCL_PLUGIN", plugin)
		m := standin.Open(t, "oneccl")
		require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
			buffer, err := c.Alloc(256, ccl.Float32)
			if err != nil {
				return err
			}
			m.SetNoWork(true)
			defer m.SetNoWork(false)
			assert.Zero(t, testing.AllocsPerRun(100, func() { err = errors.Join(err, c.AllReduce(ctx, buffer, buffer, ccl.Sum)) }), plugin)
			return err
		}, vendor.Options()...))
	}
}
