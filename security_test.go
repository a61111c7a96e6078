package ccl_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
)

func TestOneHostIsEncryptedOnlyOnRequest(t *testing.T) {
	for want, option := range map[bool]ccl.Option{false: nil, true: ccl.WithEncrypt(true)} {
		assert.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
			assert.Equal(t, want, c.Encrypted())
			return c.Barrier(ctx)
		}, ccl.WithBackend("fake"), ccl.WithTransport("tcp"), option))
	}
}
