package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/internal/trace/recorder"
)

// directCalls makes calls that take so many hours each way, and counts the direct ones.
func directCalls(c *chooser, calls int, direct, staged time.Duration) (n int) {
	for range calls {
		way, took := c.next(), staged
		if way {
			n, took = n+1, direct
		}
		c.record(way, directFrom, recorder.Now()-took*time.Hour)
	}
	return n
}

func TestChooserTakesTheQuickerWayAndFollowsAChange(t *testing.T) {
	var c chooser
	assert.Equal(t, firstPeriod-trialCalls, directCalls(&c, firstPeriod, 2, 3))
	assert.Equal(t, trialCalls, directCalls(&c, 4*firstPeriod, 4, 3))
	directCalls(&c, 4*lastPeriod, 4, 3)
	assert.Equal(t, trialCalls, directCalls(&c, lastPeriod, 4, 3), "trials become rare, but go on")
}

func TestChooserSkipsToTheNextTrial(t *testing.T) {
	var c chooser
	directCalls(&c, 2*trialCalls, 4, 3)
	assert.Zero(t, c.skip(), "the trial's last call is still to be timed")
	assert.False(t, c.next())
	assert.Equal(t, firstPeriod-2*trialCalls-1, c.skip())
	assert.True(t, c.next())
}
