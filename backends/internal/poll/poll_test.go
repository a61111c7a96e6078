package poll

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLongWaitsSleep(t *testing.T) {
	w := Waiter{start: time.Now().Add(-time.Hour)}
	start := time.Now()
	assert.NoError(t, w.Pause(t.Context()))
	assert.GreaterOrEqual(t, time.Since(start), longestSleep)
	assert.Less(t, time.Since(start), time.Minute)
}

func TestPauseEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var w Waiter
	assert.Zero(t, testing.AllocsPerRun(10, func() { _ = w.Pause(ctx) }))
	cancel()
	assert.ErrorIs(t, w.Pause(ctx), context.Canceled)
}
