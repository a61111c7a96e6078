//go:build oneccl && cgo

package oneccl_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal/haltest"
)

const cpuPlugin = "ONECCL_LEGACY_CPU"

func onHost(t *testing.T) *standin.Model {
	t.Helper()
	t.Setenv("CCL_PLUGIN", cpuPlugin)
	t.Setenv("STANDIN_DEVICES", "0")
	return standin.Open(t, "oneccl")
}

func TestHostInProcesses(t *testing.T) {
	onHost(t)
	closes := vendor
	closes.NoAbort = false // no memory of the caller's is held
	closes.Processes(t)
}

func TestHostNeedsOnlyTheLibrary(t *testing.T) {
	m := onHost(t)
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		assert.False(t, c.HasAccelerator())
		return haltest.CheckComm(ctx, c)
	}, vendor.Options()...))
	calls := m.Calls()
	assert.Greater(t, calls["onecclAllReduce"], 1)
	for call := range calls {
		assert.NotContains(t, call, "Sycl")
	}
}

func TestHostReportsEachFailedCall(t *testing.T) {
	m := onHost(t)
	run := func() error { return ccl.Run(t.Context(), 1, haltest.CheckComm, vendor.Options()...) }
	require.NoError(t, run())
	for call, count := range m.Calls() {
		m.Reset()
		m.Fail(call, min(count, 2))
		if err := run(); call != "onecclCommDestroy" {
			assert.ErrorContains(t, err, call)
		}
		m.CheckClean(t, call)
	}
}

func TestHostCallThatOutlastsItsCallerLeavesTheBuffersAlone(t *testing.T) {
	m := onHost(t)
	dst := []int32{0}
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		m.Stall(standin.Work)
		call, cancel := context.WithCancel(ctx)
		go func() { m.AwaitStalled(t, 1); cancel() }()
		assert.ErrorIs(t, c.AllReduce(call, ccl.Slice(dst), ccl.Slice([]int32{7}), ccl.Sum), context.Canceled)
		return c.Close()
	}, vendor.Options()...))
	m.Release()
	m.CheckClean(t)
	assert.Equal(t, []int32{0}, dst)
}
