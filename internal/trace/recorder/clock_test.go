package recorder

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// However long the goroutine is held up, an interval by Now lies between two by the runtime's clock.
func TestNowKeepsPaceWithTheRuntime(t *testing.T) {
	Calibrate()
	outerFrom, from, innerFrom := time.Now(), Now(), time.Now()
	time.Sleep(50 * time.Millisecond)
	inner, took, outer := time.Since(innerFrom), Now()-from, time.Since(outerFrom)
	assert.Greater(t, took, inner*99/100)
	assert.Less(t, took, outer*101/100)
}

// Other ranks wait for Calibrate on a mutex, during which a bubble's time stands still, so a sleep would never end.
func TestCalibrationDoesNotSleepUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		calibrate()
		assert.Zero(t, time.Since(began))
	})
}
