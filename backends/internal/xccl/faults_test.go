//go:build nccl && rccl && mccl && cgo

package xccl_test

// The faults of the vendors' libraries that the binding works around. The stand-ins have them too.

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

func TestAvgOfFloat8IsExact(t *testing.T) {
	standin.Open(t, "nccl")
	const seven = 0x4e // in e4m3
	for _, size := range []int{1, 3} {
		require.NoError(t, ccl.Run(t.Context(), size, func(ctx context.Context, c *ccl.Comm) error {
			values := []byte{seven}
			buffer := ccl.SliceAs(values, ccl.Float8E4M3)
			err := c.AllReduce(ctx, buffer, buffer, ccl.Avg)
			assert.Equal(t, []byte{seven}, values)
			return err
		}, nvidia.Options()...))
	}
}

func TestFloat8MovesOnOlderGPUs(t *testing.T) {
	t.Setenv("STANDIN_CAPABILITY", "8")
	standin.Open(t, "nccl")
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		values := []byte{byte(c.Rank())}
		err := c.Broadcast(ctx, ccl.SliceAs(values, ccl.Float8E5M2), 1)
		assert.Equal(t, []byte{1}, values)
		return err
	}, nccl226.Options()...))
}

func TestFreeDoesNotWaitForAnotherDevice(t *testing.T) {
	m := standin.Open(t, "nccl")
	ranks := openRanks(t, nvidia, hal.Settings{}, 0, 0)
	ops := warmUp(t, ranks, 8)
	pinned, err := ranks[1].device.AllocPinned(8)
	require.NoError(t, err)
	ticket, err := ranks[0].Submit(t.Context(), 0, ops[:1])
	require.NoError(t, err)

	require.NoError(t, ranks[1].device.FreePinned(pinned))
	_, err = ranks[1].device.Alloc(1 << 40)
	require.ErrorContains(t, err, "out of memory")
	assert.Equal(t, 1, m.Live()["pinned-memory"])
	assert.NoError(t, errors.Join(ranks[1].do(t.Context(), ops[1]), ranks[0].Wait(t.Context(), ticket)))
}

func TestDestroyWaitsUntilTheProcessIsIdle(t *testing.T) {
	m := standin.Open(t, "nccl")
	closing, working := openRanks(t, nvidia, hal.Settings{}, 0, 0), openRanks(t, nvidia, hal.Settings{}, 0, 0)
	ops := warmUp(t, working, 8)
	_, err := working[0].Submit(t.Context(), 0, ops[:1])
	require.NoError(t, err)
	together(closing, func(r *rank) { assert.NoError(t, r.Close()) })
	time.Sleep(100 * time.Millisecond)
	assert.Zero(t, m.Calls()["ncclCommDestroy"], "it frees memory")
	require.NoError(t, working[1].do(t.Context(), ops[1]))
	awaitCommunicators(t, m, 2)
}

func TestFreeDoesNotWaitForAnAbortedCommunicatorToClose(t *testing.T) {
	m := standin.Open(t, "nccl")
	d, conn := openAlone(t, nvidia)
	require.NoError(t, conn.(hal.Aborter).Abort())
	addr, err := d.Alloc(8)
	require.NoError(t, err)
	require.NoError(t, d.Free(addr))
	assert.Zero(t, m.Live()["device-memory"])
}

func TestLogReachesAPipeAndNamesTheCommunicator(t *testing.T) {
	t.Setenv("NCCL_DEBUG", "INFO")
	for _, output := range nvidia.Output(t) {
		assert.Contains(t, output, "NCCL INFO Comm name ccl-")
	}
}

// A plugin's handler would end the process at the nil dereference.
func TestGoKeepsItsSignals(t *testing.T) {
	t.Setenv("STANDIN_PLUGIN", "1")
	eachMode(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		_, conn := openAlone(t, v)
		_, _ = conn.(hal.Splitter).Split(t.Context(), nil, hal.Config{}) // MCCL has none
		var missing *hal.Info
		assert.Panics(t, func() { t.Log(missing.Library) })
	})
}

func TestCloseWaitsForWorkWhoseEventCannotBeRecorded(t *testing.T) {
	m := standin.Open(t, "nccl")
	d, conn := openAlone(t, nvidia)
	m.Fail("cuEventRecord", standin.Always)
	_, err := conn.Submit(t.Context(), 0, allReduce(t, d))
	require.ErrorContains(t, err, "cuEventRecord")
	before := m.Calls()["cuStreamQuery"]
	require.NoError(t, conn.Close())
	assert.Greater(t, m.Calls()["cuStreamQuery"], before, "nothing else shows that the stream has finished")
}

func TestNoContextOnTheFirstGPU(t *testing.T) {
	t.Setenv("STANDIN_EXCLUSIVE", "1")
	standin.Open(t, "nccl")
	require.NoError(t, ccl.Run(t.Context(), 2, sum, nccl222.Options()...))
}

func TestUnsafeRCCLFeaturesAreOffUnlessSet(t *testing.T) {
	t.Setenv("RCCL_MSCCL_ENABLE", "1")
	for _, name := range []string{"RCCL_DDA_ENABLE", "RCCL_DIRECT_REDUCE_SCATTER_DISABLE"} {
		t.Setenv(name, "")
	}
	standin.Open(t, "rccl")
	openAlone(t, rcclNext)
	assert.Equal(t, "1", os.Getenv("RCCL_MSCCL_ENABLE"))
	assert.Equal(t, "0", os.Getenv("RCCL_DDA_ENABLE"))
	assert.Equal(t, "1", os.Getenv("RCCL_DIRECT_REDUCE_SCATTER_DISABLE"))
}

func TestChildDoesNotShareTheAbortFlag(t *testing.T) {
	t.Setenv("NCCL_COMM_SPLIT_SHARE_RESOURCES", "1")
	standin.Open(t, "nccl")
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		child, err := c.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		return sum(ctx, child)
	}, nvidia.Options()...))
}

func TestOldWarningExplainsNoError(t *testing.T) {
	m := standin.Open(t, "nccl")
	d, conn := openAlone(t, nvidia) // the stand-in warns of NVML
	m.Stall(standin.Work)
	ticket, err := conn.Submit(t.Context(), 0, allReduce(t, d))
	require.NoError(t, err)
	m.AsyncError(2)
	err = conn.Wait(t.Context(), ticket)
	require.ErrorContains(t, err, "system error")
	assert.NotContains(t, err.Error(), "NVML")
}

func TestCancelledOpenLetsTheLibraryFinishJoining(t *testing.T) {
	m := standin.Open(t, "nccl")
	_, err := nvidia.New().Open(briefly(t), hal.Config{Group: deserted{}, Device: nvidia.OpenDevice(t, 0)})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Zero(t, aborts(m))
	awaitCommunicators(t, m, 0)
}

// cancelledWithID is a rank whose context ends just as it has made the id.
type cancelledWithID struct {
	standin.Alone
	cancel func()
}

func (g cancelledWithID) Exchange(ctx context.Context, mine []byte) ([][]byte, error) {
	if len(mine) > 128 {
		g.cancel()
	}
	return [][]byte{mine}, ctx.Err()
}

func TestCancelledOpenUsesItsID(t *testing.T) {
	m := standin.Open(t, "nccl")
	m.Stall("ncclCommInitRankConfig")
	defer m.Release()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := nvidia.New().Open(ctx, hal.Config{Group: cancelledWithID{cancel: cancel}, Device: nvidia.OpenDevice(t, 0)})
	require.ErrorIs(t, err, context.Canceled)
	m.AwaitStalled(t, 1)
}

func TestClosingAChildWaitsForNoPeer(t *testing.T) {
	m := standin.Open(t, "nccl")
	_, conn := openAlone(t, nvidia)
	m.Stall("ncclCommDestroy")
	defer m.Release()
	start := time.Now()
	require.NoError(t, conn.Close())
	assert.Less(t, time.Since(start), 2*time.Second)
}

func TestCheckStream(t *testing.T) {
	eachVendor(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		d := v.OpenDevice(t, 1)
		checker, ok := d.(hal.StreamChecker)
		require.True(t, ok)
		own, err := d.NewStream()
		require.NoError(t, err)
		const perThread = 2
		assert.ErrorIs(t, checker.CheckStream(perThread), hal.ErrInvalid)
		assert.NoError(t, errors.Join(checker.CheckStream(0), checker.CheckStream(own)))
		t.Setenv("STANDIN_CAPTURING", "1")
		assert.ErrorIs(t, checker.CheckStream(own), hal.ErrInvalid)
		assert.ErrorIs(t, checker.CheckStream(0), hal.ErrInvalid)
		assert.NoError(t, d.FreeStream(own))
	})
}
