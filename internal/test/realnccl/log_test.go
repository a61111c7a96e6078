//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// NCCL does not flush C's standard output, and nor does a Go program when it exits.
func TestWarningReachesAPipe(t *testing.T) {
	processes := job{size: 1, env: []string{"NCCL_DEBUG=WARN"}}.run(t, joined(t, func(context.Context, *ccl.Comm) {
		provokeWarning()
	}))
	assert.Contains(t, processes[0].output.String(), provokedWarning)
}

// NCCL keeps its latest warning for the whole process, and never clears it.
func TestErrorLeavesOutAnOldWarning(t *testing.T) {
	job{size: 1}.run(t, func(rank int) {
		provokeWarning()
		joined(t, func(ctx context.Context, c *ccl.Comm) {
			setMock("refuse-call")
			err := sumOnes(ctx, t, c, 1)
			require.ErrorIs(t, err, ccl.ErrBackend)
			assert.ErrorContains(t, err, "invalid argument")
			assert.NotContains(t, err.Error(), "latest warning")
			assert.NotContains(t, err.Error(), provokedWarning)
		})(rank)
	})
}
