//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"os"
	"testing"

	"github.com/ccl/ccl/backends/internal/standin"
)

func TestMain(m *testing.M) {
	if os.Getenv("CCL_REAL_NCCL_VERSION") != "" { // ci/real-libraries
		os.Exit(m.Run())
	}
	standin.Main(m, "nccl", "rccl", "mccl")
}
