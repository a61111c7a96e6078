//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/internal/xccl"
	"github.com/ccl/ccl/hal"
)

func TestMain(m *testing.M) {
	if os.Getenv("CCL_REAL_NCCL_VERSION") != "" { // ci/real-libraries
		os.Exit(m.Run())
	}
	standin.Main(m, "nccl", "rccl", "mccl")
}

func backend(tb testing.TB, create func() hal.Backend) *xccl.Backend {
	tb.Helper()
	b, ok := create().(*xccl.Backend)
	require.True(tb, ok)
	return b
}
