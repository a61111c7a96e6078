package poll

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLongWaitsSleep(t *testing.T) {
	start := time.Now()
	pause(time.Hour)
	assert.GreaterOrEqual(t, time.Since(start), longestSleep)
	assert.Less(t, time.Since(start), time.Minute)
}

func TestUntilEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	assert.Zero(t, testing.AllocsPerRun(10, func() { _ = Until(ctx, func() bool { calls++; return calls%2 == 0 }) }))
	cancel()
	assert.NoError(t, Until(ctx, func() bool { return true }))
	assert.ErrorIs(t, Until(ctx, func() bool { return false }), context.Canceled)
}
