package health

import (
	"maps"
	"slices"
	"time"
)

const (
	// cycleAfter is how long a call waits before it looks for a cycle of waits, and the two after it bound the
	// time between looks.
	cycleAfter       = time.Second
	minCycleInterval = 250 * time.Millisecond
	maxCycleInterval = 2 * time.Second
	// slowAfter is when a call is logged as slow, unless half its time is up sooner.
	slowAfter = 30 * time.Second
)

// wait is what has been done about the latest call.
type wait struct {
	serial     uint64
	logged     bool
	polling    bool
	confirming bool
	nextCycle  time.Duration // the age at which to look again
	edge       *edge
	holding    int      // status.Holding, for a peer whose message is in the call
	awaits     []int    // status.Awaits
	probes     []string // those that have passed through this communicator
}

// current returns the wait of the latest call. It is reset here so that a warm call need not.
func (s *State) current() *wait {
	if s.wait.serial != s.serial {
		s.wait = wait{serial: s.serial}
	}
	return &s.wait
}

// Tick looks into the running call, which has this age and may last for limit in all.
// It returns how soon it has more to do.
func (s *State) Tick(age, limit time.Duration) time.Duration {
	w, slow := s.current(), min(slowAfter, limit/2)
	w.logged = w.logged || s.running.Idle
	switch {
	case w.polling:
		return minCycleInterval
	case !w.logged && age >= slow:
		w.logged, w.polling = true, true
		s.pollPeers(forSlow, askLate, s.needsOf(s.running))
	case age >= max(cycleAfter, w.nextCycle):
		w.nextCycle = age + min(max(age-cycleAfter, minCycleInterval), maxCycleInterval)
		n := s.needsOf(s.running)
		s.act().Link = slices.Collect(maps.Keys(n.messages))
		if w.polling = s.Synchronous && s.pending == nil; w.polling {
			s.pollPeers(forCycle, askLate, n)
		}
	}
	next := max(cycleAfter, w.nextCycle)
	if !w.logged {
		next = min(next, slow)
	}
	return next - age
}
