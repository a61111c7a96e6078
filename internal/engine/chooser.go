package engine

import (
	"math/bits"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// A Go slice reaches another process of the host in one of two ways. Staged, it is copied into shared memory and out
// again. Direct, the reader has the kernel copy it once, at a cost for each page. Which is quicker depends on the
// processor, the kernel and the size, by up to twice either way, so ranks time both on the program's own calls.

const (
	directFrom = 32 << 10
	trialCalls = 4 // of each way; the quickest counts, since the first may fault pages in

	// The calls from one trial to the next. The first trials come soon, as a job's first calls are a poor guide.
	firstPeriod = 32
	lastPeriod  = 2048
)

func mayBeDirect(size int) bool { return directFrom <= size && size < streamFrom }

// sizeClass is the calls that share a chooser: those of one kind whose sizes have the same highest bit.
type sizeClass struct {
	kind hal.Kind
	bits uint8
}

func classOf(kind hal.Kind, size int) sizeClass { return sizeClass{kind, uint8(bits.Len(uint(size)))} }

// choosers makes each chooser when it is first needed.
type choosers map[sizeClass]*chooser

func (all *choosers) of(kind hal.Kind, size int) *chooser {
	class := classOf(kind, size)
	c := (*all)[class]
	if c == nil {
		if c = new(chooser); *all == nil {
			*all = choosers{}
		}
		(*all)[class] = c
	}
	return c
}

// chooser picks the way for each call of one class.
type chooser struct {
	period, calls  int     // calls counts from the start of the latest trial
	direct, staged float64 // the most bytes in a nanosecond since then
}

// next reports whether the next call is to be direct.
func (c *chooser) next() bool {
	if c.calls == c.period {
		*c = chooser{period: min(max(4*c.period, firstPeriod), lastPeriod)}
	}
	if c.calls++; c.calls <= 2*trialCalls {
		return c.calls <= trialCalls
	}
	return c.direct > c.staged
}

// skip counts the calls before the next trial as made, and returns their number. It is 0 during a trial.
func (c *chooser) skip() (calls int) {
	if c.calls > 2*trialCalls {
		calls, c.calls = c.period-c.calls, c.period
	}
	return calls
}

// record notes a transfer of size bytes that began at since and has just ended.
func (c *chooser) record(direct bool, size int, since time.Duration) {
	best := &c.staged
	if direct {
		best = &c.direct
	}
	*best = max(*best, float64(size)/float64(max(recorder.Now()-since, 1)))
}
