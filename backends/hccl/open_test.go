//go:build hccl && cgo

package hccl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

func countRanks(ctx context.Context, c *ccl.Comm) error {
	count := []int32{1}
	if err := c.AllReduce(ctx, ccl.Slice(count), ccl.Slice(count), ccl.Sum); err != nil {
		return err
	}
	if int(count[0]) != c.Size() {
		return fmt.Errorf("counted %d of %d ranks", count[0], c.Size())
	}
	return nil
}

func countRanksAndSplit(ctx context.Context, c *ccl.Comm) error {
	child, err := c.Split(ctx, 0, 0)
	if err != nil {
		return err
	}
	return errors.Join(countRanks(ctx, c), countRanks(ctx, child), child.Close())
}

func TestModeAndDeterminismReachEveryCommunicator(t *testing.T) {
	for _, folder := range []string{"8.1", "8.5", "."} {
		m := standin.Open(t, "hccl")
		require.NoError(t, ccl.Run(t.Context(), 2, countRanksAndSplit,
			vendor.Options(ccl.WithLibrary(release(folder)), ccl.WithMode("AIV"), ccl.WithDeterministic(true))...))
		assert.Subset(t, m.Calls(), map[string]int{"mode-3": 4, "deterministic-1": 4})
	}
}

// liveWhileOpen returns what the stand-in holds while two ranks have a communicator and a child of it.
func liveWhileOpen(t *testing.T, opts ...ccl.Option) (live map[string]int, err error) {
	t.Helper()
	m := standin.Open(t, "hccl")
	err = ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		child, err := c.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		if err = countRanks(ctx, child); c.Rank() == 0 {
			live = m.Live()
		}
		return errors.Join(err, c.Barrier(ctx))
	}, vendor.Options(opts...)...)
	return live, err
}

func TestTheEnvironmentIsLeftToHCCL(t *testing.T) {
	t.Setenv("HCCL_OP_EXPANSION_MODE", "HOST_TS")
	t.Setenv("HCCL_BUFFSIZE", "7")
	live, err := liveWhileOpen(t)
	require.NoError(t, err)
	assert.Subset(t, live, map[string]int{"engine-HOST_TS": 4, "buffer-mb": 4 * 2 * 7})
}

func TestNameAndBufferSizeReachEveryCommunicator(t *testing.T) {
	t.Setenv("STANDIN_NAME", "experts-")
	for _, folder := range []string{"8.1", "."} {
		live, err := liveWhileOpen(t, ccl.WithLibrary(release(folder)), ccl.WithName("experts"), ccl.WithBufferSize(16<<20))
		require.NoError(t, err)
		assert.Equal(t, 4*2*16, live["buffer-mb"])
	}
	_, err := liveWhileOpen(t, ccl.WithBufferSize(1<<60))
	assert.ErrorIs(t, err, ccl.ErrInvalid)
	t.Setenv("STANDIN_CAPABILITY", "2")
	_, err = liveWhileOpen(t, ccl.WithName("experts"))
	assert.ErrorContains(t, err, "cannot name a communicator")
}

func TestRanksMustAgreeOnTheBufferSize(t *testing.T) {
	standin.Open(t, "hccl")
	eachRank(t, 2, func(rank int, cfg hal.Config) {
		cfg.BufferSize = (1 + rank) << 20
		_, err := hccl.New().Open(t.Context(), cfg)
		assert.ErrorIs(t, err, hal.ErrMismatch)
	})
}

func TestAModeIsInEffectOrRefused(t *testing.T) {
	t.Setenv("STANDIN_SOC", "Ascend910_9382")
	for _, c := range []struct {
		folder, env, mode string
		refused           bool
	}{
		{"8.5", "", "HOST", true}, {"8.5", "HOST", "AI_CPU", true}, {"8.5", "AIV", "AI_CPU", false},
		{"8.5", "", "AI_CPU", false}, {"8.5", "HOST", "AIV", false}, {".", "HOST", "AI_CPU", false},
	} {
		t.Setenv("HCCL_OP_EXPANSION_MODE", c.env)
		live, err := liveWhileOpen(t, ccl.WithLibrary(release(c.folder)), ccl.WithMode(c.mode))
		if c.refused {
			assert.ErrorIs(t, err, ccl.ErrInvalid, c)
		} else if assert.NoError(t, err, c) {
			assert.Equal(t, 4, live["engine-"+c.mode], c)
		}
	}
}

func TestSplitUsesSubCommunicatorsOfTheWorld(t *testing.T) {
	for chip, want := range map[string]int{"Ascend910B3": 2, "Ascend950PR_9599": 2, "Ascend310P3": 0} {
		t.Setenv("STANDIN_SOC", chip)
		m := standin.Open(t, "hccl")
		require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
			child, err := c.Split(ctx, c.Rank()-1, 0) // rank 0 joins none, and the others are alone
			if err = errors.Join(err, c.Barrier(ctx), c.Close()); err != nil || child == nil {
				return err
			}
			return countRanksAndSplit(ctx, child)
		}, vendor.Options()...))
		assert.Equal(t, want, m.Calls()["HcclCreateSubCommConfig"], chip)
		assert.Equal(t, 7-want, m.Calls()["HcclCommInitRootInfoConfig"], chip)
	}
}

func TestAModeThatWouldBeIgnoredIsRefused(t *testing.T) {
	for name, value := range map[string]string{"STANDIN_SOC": "Ascend310P3", "STANDIN_CAPABILITY": "3"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			m := standin.Open(t, "hccl")
			err := ccl.Run(t.Context(), 2, countRanks, vendor.Options(ccl.WithMode("AI_CPU"))...)
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, "set HCCL_OP_EXPANSION_MODE")
			assert.NotContains(t, m.Calls(), "HcclGetRootInfo")
		})
	}
}

const table = `{"status": "completed", "version": "1.0", "server_count": "1", "server_list": [{"server_id": "a", "device": [
	{"device_id": "0", "rank_id": "0"}, {"device_id": "1", "rank_id": "1"}]}]}`

func setTable(t *testing.T, text string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "table.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	t.Setenv("RANK_TABLE_FILE", path)
}

func TestOnlyTheWorldJoinsByTable(t *testing.T) {
	for version, chip := range map[string]string{"1.0": "Ascend910B3", "1.2": "Ascend910_9382", "2.0": "Ascend950DT_9581"} {
		t.Setenv("STANDIN_SOC", chip)
		setTable(t, strings.Replace(table, "1.0", version, 1))
		m := standin.Open(t, "hccl")
		require.NoError(t, ccl.Run(t.Context(), 2, countRanksAndSplit, vendor.Options()...))
		require.NoError(t, ccl.Run(t.Context(), 2, countRanks, vendor.Options(ccl.WithMode("AIV"))...))
		assert.Subset(t, m.Calls(), map[string]int{
			"HcclCommInitClusterInfoConfig": 4, "HcclCreateSubCommConfig": 2, "mode-3": 2,
		})
	}
}

func TestAGroupListIsCheckedButNotGivenToHCCL(t *testing.T) {
	setTable(t, `{"status": "completed", "group_list": [{"instance_list": [
		{"pod_name": "job-0", "server_id": "a", "devices": [{"device_id": "0"}, {"device_id": "1"}]}]}]}`)
	m := standin.Open(t, "hccl")
	require.NoError(t, ccl.Run(t.Context(), 2, countRanks, vendor.Options()...))
	assert.Zero(t, m.Calls()["HcclCommInitClusterInfoConfig"])
	assert.ErrorContains(t, ccl.Run(t.Context(), 3, countRanks, vendor.Options()...), "lists 2 ranks")
}

func TestASecondWorldJoinsWithoutTheTable(t *testing.T) {
	setTable(t, table)
	m := standin.Open(t, "hccl")
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		if err := c.Barrier(ctx); err != nil {
			return err
		}
		if c.Rank() == 0 {
			assert.NoError(t, ccl.Run(ctx, 2, countRanksAndSplit, vendor.Options()...))
		}
		return c.Barrier(ctx)
	}, vendor.Options()...))
	assert.Subset(t, m.Calls(), map[string]int{"HcclCommInitClusterInfoConfig": 2, "HcclCommInitRootInfoConfig": 4})
}

func TestABadTableNeverReachesHCCL(t *testing.T) {
	for _, c := range []struct {
		text  string
		ranks int
		want  string
	}{
		{table, 3, "lists 2 ranks, but the job has 3"},
		{strings.Replace(table, "completed", "initializing", 1), 2, "status"},
		{strings.Replace(table, `"rank_id": "1"`, `"rank_id": "0"`, 1), 2, "rank_id"},
		{strings.Replace(table, "1.0", "2.0", 1), 2, "1.0 and 1.2"},
		{strings.Replace(table, `"device_id": "1"`, `"device_id": "2"`, 1), 2, "rank 1 /dev/davinci2"},
		{table[:40], 2, "table.json"},
	} {
		setTable(t, c.text)
		m := standin.Open(t, "hccl")
		err := ccl.Run(t.Context(), c.ranks, countRanks, vendor.Options()...)
		assert.ErrorIs(t, err, ccl.ErrInvalid)
		assert.ErrorContains(t, err, c.want)
		assert.NotContains(t, m.Calls(), "HcclCommInitClusterInfoConfig")
	}
}

func TestATablesDeviceIDIsPhysical(t *testing.T) {
	t.Setenv("STANDIN_FIRST_NPU", "4")
	t.Setenv("STANDIN_DEVICES", "2")
	t.Setenv("RANK_ID", "0")
	standin.Open(t, "hccl")
	const alone = `{"status": "completed", "version": "1.0", "server_count": "1",
		"server_list": [{"server_id": "a", "device": [{"device_id": "%d", "rank_id": "0"}]}]}`
	setTable(t, fmt.Sprintf(alone, 5))
	c, err := ccl.Init(t.Context(), vendor.Options()...)
	require.NoError(t, err)
	assert.Equal(t, 1, c.Device())
	require.NoError(t, c.Close())

	setTable(t, fmt.Sprintf(alone, 1))
	_, err = ccl.Init(t.Context(), vendor.Options()...)
	assert.ErrorIs(t, err, ccl.ErrUnavailable)
	assert.ErrorContains(t, err, "/dev/davinci1, which this process does not see")
}

func TestATableAcrossProcesses(t *testing.T) {
	setTable(t, table)
	vendor.ConformInProcesses(t)
}

func TestOpenReturnsWhileInitBlocks(t *testing.T) {
	for call, threads := range map[string]int{"HcclGetRootInfo": 1, "HcclCommInitRootInfoConfig": 2, "HcclCreateSubCommConfig": 2} {
		m := standin.Open(t, "hccl")
		m.Stall(call)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			m.AwaitStalled(t, threads)
		}()
		assert.ErrorIs(t, ccl.Run(ctx, 2, countRanksAndSplit, vendor.Options()...), context.Canceled)
		assert.GreaterOrEqual(t, m.Live()["device-reference"], threads, "a device was reset under a running call")
		m.Release()
		m.CheckClean(t)
	}
}

// While ranks compare calls, HCCL never sees the one that a lost rank misses, so there is nothing to abort.
func TestShrinkAfterARankLeaves(t *testing.T) {
	standin.Open(t, "hccl")
	require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
		if err := countRanks(ctx, c); err != nil || c.Rank() == 1 {
			return errors.Join(err, c.Close())
		}
		assert.ErrorIs(t, countRanks(ctx, c), ccl.ErrPeer)
		next, survivors, err := c.Shrink(ctx)
		if err != nil {
			return err
		}
		assert.Equal(t, []int{0, 2}, survivors)
		return errors.Join(countRanks(ctx, next), next.Close())
	}, vendor.Options()...))
}
