//go:build rccl && cgo

package rccl_test

import (
	"testing"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/rccl"
)

func TestMain(m *testing.M) { standin.Main(m, "rccl") }

func TestOnStandIn(t *testing.T) {
	const systemError = 2
	standin.Suite(t, standin.Vendor{
		New:       rccl.New,
		AsyncCode: systemError,
		Quiet:     []string{"ncclCommDestroy", "hipEventDestroy"},
	})
}
