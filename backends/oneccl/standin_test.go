//go:build oneccl && cgo

package oneccl_test

import (
	"testing"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/oneccl"
)

func TestMain(m *testing.M) { standin.Main(m, "oneccl") }

var vendor = standin.Vendor{
	New:       oneccl.New,
	AsyncCode: 2, // sycl::errc::kernel
	Quiet:     []string{"onecclCommDestroy", "gocclSyclEventDestroy"},
	NoAbort:   true,
}

func TestOnStandIn(t *testing.T) {
	t.Setenv("STANDIN_NOTICE_EXIT", "1") // so that a failed job can be checked for leaks
	standin.Suite(t, vendor)
}
