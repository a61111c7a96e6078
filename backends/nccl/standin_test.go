//go:build nccl && cgo

package nccl_test

import (
	"testing"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/nccl"
)

func TestMain(m *testing.M) { standin.Main(m, "nccl") }

func TestOnStandIn(t *testing.T) {
	const systemError = 2
	standin.Suite(t, standin.Vendor{
		New:       nccl.New,
		AsyncCode: systemError,
		Quiet:     []string{"ncclCommDestroy", "cuEventDestroy_v2"},
	})
}
