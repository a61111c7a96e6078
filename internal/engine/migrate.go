package engine

import (
	"time"

	"github.com/ccl/ccl/internal/engine/shm"
)

// coreMigrator finds a rank a core of its own. Linux tends to wake a process on the core of its waker, and two ranks that
// keep yielding to each other can then stay on one core for seconds while another is idle, at ten times the latency.
type coreMigrator struct {
	tolerance int // differs between neighbouring ranks, or both would move
	contended int // yields in a row during which something else ran
	notBefore time.Duration
	pause     time.Duration
}

const (
	contendedYield = 1500 * time.Nanosecond // a yield that finds nothing else to run is quicker
	leastPause     = time.Millisecond
	longestPause   = time.Second // between moves, when moving does not help
)

func newCoreMigrator(rank int) coreMigrator { return coreMigrator{tolerance: 4 + 4*(rank%4)} }

// yielded notes how long a yield took, and leaves the core if it is always wanted by something else.
func (m *coreMigrator) yielded(took, now time.Duration) {
	if took < contendedYield {
		m.contended = 0
		return
	}
	if m.contended++; m.contended < m.tolerance || now < m.notBefore {
		return
	}
	if now > m.notBefore+m.pause {
		m.pause = 0 // the last move helped for a good while
	}
	m.pause = min(max(2*m.pause, leastPause), longestPause)
	m.contended, m.notBefore = 0, now+m.pause
	shm.ChangeCore()
}
