package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ccl/ccl/internal/trace"
)

// slowness is the finding that one rank held up its job.
type slowness struct {
	in             *view // its record of its largest communicator
	waited, others time.Duration
}

func (s *slowness) String() string {
	return fmt.Sprintf("The slowest of the job is %v: it waited %v in its calls, and other ranks up to %v.",
		s.in.process, s.waited.Round(time.Millisecond), s.others.Round(time.Millisecond))
}

// times returns how long the rank was in calls, and how long in Await for a root that had no work for it.
// A file without the totals gives an estimate from its entries.
func (v *view) times() (waited, idle time.Duration) {
	if v.Opened != 0 || len(v.Entries) == 0 {
		return time.Duration(v.Waited), time.Duration(v.Idle)
	}
	var until int64 // the operations of a batch cover the same time
	for i := range v.Entries {
		if e := &v.Entries[i]; e.State == trace.Done && e.End > until {
			if !v.idleIn(e) {
				waited += time.Duration(e.End - max(e.Start, until))
			}
			until = e.End
		}
	}
	return time.Duration(float64(waited) * (1 + float64(v.Dropped)/float64(len(v.Entries)))), 0
}

// busy returns the rank's time outside all calls, from joining until its last call, if its files say when it joined.
func (p *process) busy() (busy time.Duration, known bool) {
	from, to := int64(math.MaxInt64), int64(0)
	for _, v := range p.views {
		if v.Opened == 0 {
			return 0, false
		}
		waited, idle := v.times()
		busy -= waited + idle
		if from, to = min(from, v.Opened), max(to, v.Opened); v.last != nil {
			to = max(to, v.last.Start, v.last.End)
		}
	}
	return busy + time.Duration(to-from), true
}

// slowest finds the rank that kept the others waiting, or returns nil. Each rank is timed by its own clock.
//
// Others wait for a slow rank, directly or through a chain, so it waits least over all its calls. A rank that is idle, or
// that has little to do with the others, also waits little. So a rank's lead is the least of three: how much less it waited
// than another rank, how much less than the members of its own communicators, and how much longer than another it was busy.
func (j *job) slowest() *slowness {
	waited, lead := map[*process]time.Duration{}, map[*process]time.Duration{}
	for _, r := range j.comms {
		var longest time.Duration
		for _, v := range r.views {
			own, _ := v.times()
			longest = max(longest, own)
		}
		for _, v := range r.views {
			own, _ := v.times()
			waited[v.process] += own
			lead[v.process] += longest - own
		}
	}
	processes, longest, leastBusy := j.byRank(), time.Duration(0), time.Duration(math.MaxInt64)
	for _, p := range processes {
		if busy, known := p.busy(); known {
			leastBusy = min(leastBusy, busy)
		}
		longest = max(longest, waited[p])
	}
	for _, p := range processes {
		if busy, known := p.busy(); known {
			lead[p] = min(lead[p], busy-leastBusy)
		}
		lead[p] = min(lead[p], longest-waited[p])
	}
	p := slices.MaxFunc(processes, func(a, b *process) int { return cmp.Compare(lead[a], lead[b]) })
	if lead[p] < time.Millisecond {
		return nil
	}
	return &slowness{slices.MaxFunc(p.views, func(a, b *view) int { return a.Size - b.Size }), waited[p], longest}
}
