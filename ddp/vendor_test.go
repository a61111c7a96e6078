//go:build standin

package ddp_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// ci/frameworks runs this with each vendor's tag and stand-in, where device memory faults if the host touches it.
func TestOnVendor(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
		assert.True(t, c.HasAccelerator())
		return errors.Join(everything(ctx, t, c), everythingOnAStream(ctx, t, c), saveFromDevice(ctx, t, c, dir))
	}))
}
