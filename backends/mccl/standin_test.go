//go:build mccl && cgo

package mccl_test

import (
	"testing"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/mccl"
)

func TestMain(m *testing.M) { standin.Main(m, "mccl") }

func TestOnStandIn(t *testing.T) {
	const systemError = 2
	standin.Suite(t, standin.Vendor{
		New:       mccl.New,
		AsyncCode: systemError,
		Quiet:     []string{"mcclCommDestroy", "mcEventDestroy"},
	})
}
