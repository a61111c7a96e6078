package recorder

import (
	"math/bits"
	"sync"
	"time"
)

// A call reads the clock twice, and through the runtime that would be a third of a short call's cost.
// So where the CPU's own counter is steady, Now reads that, at a rate measured against the runtime's clock.
var (
	epoch = time.Now()

	firstTick    uint64
	nanosPerTick uint64 // times 2^32; 0 if the counter is not used
)

// Calibrate readies Now. It takes up to two milliseconds, once.
var Calibrate = sync.OnceFunc(calibrate)

func calibrate() {
	if !steadyCounter() {
		return
	}
	const span = 2 * time.Millisecond
	fromTick, from := sample()
	if from < 0 { // under testing/synctest the runtime's clock is in the past, and is not real
		return
	}
	time.Sleep(span)
	toTick, to := sample()
	if toTick > fromTick {
		firstTick, nanosPerTick = fromTick, uint64(float64(to-from)/float64(toTick-fromTick)*(1<<32))
	}
}

// sample reads both clocks at the same moment, as nearly as a few tries allow.
func sample() (tick uint64, now time.Duration) {
	narrowest := ^uint64(0)
	for range 16 {
		before := counter()
		t := time.Since(epoch)
		if width := counter() - before; width < narrowest {
			narrowest, tick, now = width, before+width/2, t
		}
	}
	return tick, now
}

// Now reads a monotonic clock that has an arbitrary origin. Calibrate has been called.
func Now() time.Duration {
	if nanosPerTick == 0 {
		return time.Since(epoch)
	}
	high, low := bits.Mul64(counter()-firstTick, nanosPerTick)
	return time.Duration(high<<32 | low>>32)
}
