package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/internal/trace/recorder"
)

// quicker and slower are times for a direct call, beside the hour that a staged one takes.
const quicker, slower = time.Hour / 2, 2 * time.Hour

// directCalls makes calls, and counts the direct ones.
func directCalls(c *chooser, calls int, direct time.Duration) (n int) {
	for range calls {
		way, took := c.next(), time.Hour
		if way {
			n, took = n+1, direct
		}
		c.record(way, directFrom, recorder.Now()-took)
	}
	return n
}

func TestChooserTakesTheQuickerWayAndFollowsAChange(t *testing.T) {
	var c chooser
	assert.Equal(t, firstPeriod-trialCalls, directCalls(&c, firstPeriod, quicker))
	assert.Equal(t, trialCalls, directCalls(&c, 4*firstPeriod, slower))
	directCalls(&c, 4*lastPeriod, slower)
	assert.Equal(t, trialCalls, directCalls(&c, lastPeriod, slower), "trials become rare, but go on")
}

func TestChooserSkipsToTheNextTrial(t *testing.T) {
	var c chooser
	directCalls(&c, 2*trialCalls, slower)
	assert.Zero(t, c.skip(), "the trial's last call is still to be timed")
	assert.False(t, c.next())
	assert.Equal(t, firstPeriod-2*trialCalls-1, c.skip())
	assert.True(t, c.next())
}
