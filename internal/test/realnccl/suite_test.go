//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/nccl"
	"github.com/ccl/ccl/hal/haltest"
)

// This one test has its ranks in the test's own process, so that the suite's parts show as subtests and a skip is seen.
func TestSuiteWithGoroutines(t *testing.T) {
	setMock("gpus=8")
	haltest.Run(t, nccl.New(), ccl.WithTimeout(patience))
}

func TestSuiteWithProcesses(t *testing.T) {
	withAndWithoutCheck(t, func(t *testing.T, check ccl.Option) {
		job{size: 2, limit: 2 * time.Minute}.run(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
			assert.NoError(t, haltest.CheckComm(ctx, c))
		}, check))
	})
}
