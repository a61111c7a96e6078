package comm

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// The supervisor gives health.State its events, and carries out its actions, each slow one on a goroutine of its own.

const (
	tick      = time.Second      // how often the running job is looked at
	leastTick = time.Millisecond // under a tiny timeout
	pollLimit = 10 * time.Second // on a poll whose answers keep trickling in
)

type supervisor struct {
	saving  sync.Mutex // held while the flight record is saved, so that an older one never replaces a newer
	savedAt uint64     // one more than the entries that it had when a Close saved it
	met     bool       // a call has failed because the communicator is broken
	spared  bool       // the saved record leaves out a failure, since no call had met it

	timer, grace *time.Timer
	period       time.Duration // for which timer was last set

	// The recorder's clock is the more exact, but only the runtime's follows testing/synctest.
	seenStart time.Duration // of the job that was last looked at, on the first
	began     time.Time     // the same on the second

	watchPauses bool
	paused      bool
	lastTick    time.Duration
}

// update calls event, which tells c.health something, and acts on that.
func (c *Comm) update(event func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	event()
	c.actLocked()
}

func (c *Comm) actLocked() {
	if c.health.Acting() {
		c.carryOutLocked(c.health.TakeActions())
	}
}

func (c *Comm) carryOutLocked(a health.Actions) {
	s := &c.supervisor
	if a.StartGrace {
		s.grace = time.AfterFunc(health.GracePeriod, func() { c.update(c.health.GraceOver) })
	}
	if a.Break {
		c.cancel()
		c.changed.Broadcast()
		for _, timer := range []*time.Timer{s.timer, s.grace} {
			if timer != nil {
				timer.Stop()
			}
		}
	}
	for _, peer := range a.Link {
		c.group.LinkDirectly(peer)
	}
	for _, p := range a.Polls {
		ctx := c.ctx
		if !c.health.Usable() {
			ctx = context.Background() // the answers explain the failure
		}
		c.background.Go(func() { c.poll(ctx, p) })
	}
	if d := a.Slow; d != nil {
		waited := time.Since(s.began).Round(time.Millisecond)
		c.background.Go(func() {
			c.settings.Logger.Warn("ccl: slow call", "rank", c.Rank(), "waited", waited, "late", d.Late, "detail", d.Text)
		})
	}
	if r := a.Report; r != nil {
		c.background.Go(func() { c.report(r) })
		c.shareOriginLocked(r.Origin)
	}
}

// shareOriginLocked tells the related communicators of this one's failure.
func (c *Comm) shareOriginLocked(o *health.Origin) {
	for _, related := range c.comms {
		if related != c && o != nil {
			c.failedSinceCall = true
			related.health.RelativeFailed(o)
			related.actLocked()
		}
	}
}

func (c *Comm) poll(ctx context.Context, p *health.Poll) {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	if p.FromEach = c.group.Ask(ctx, p.Each); p.All != nil {
		p.FromAll = c.group.Poll(ctx, p.All)
	}
	p.TimedOut = ctx.Err() != nil
	c.update(func() {
		c.health.Polled(p)
		c.changed.Broadcast()
	})
}

// report tells the other ranks of the failure, lets the calls return, and then stops the device.
func (c *Comm) report(r *health.Report) {
	if r.Fault != nil && (r.PassOn < 0 || !c.group.PassOn(r.PassOn)) {
		c.group.Fail(*r.Fault)
	}
	if r.SaveTrace {
		c.saveTrace()
	}
	c.update(func() {
		c.health.Reported()
		close(c.broken)
		c.changed.Broadcast()
	})
	c.stopDevice()
}

// tick enforces the timeout, and has slow calls looked into.
func (c *Comm) tick() {
	if !c.health.Usable() {
		return
	}
	s, now, next := &c.supervisor, recorder.Now(), tick
	if s.paused, s.lastTick = s.mayHavePaused(now), now; s.watchPauses {
		next = pauseTick
	}
	if c.settings.Timeout > 0 {
		next = min(next, c.settings.Timeout/2)
	}
	if j := c.running; j != nil {
		if s.seenStart != j.Start {
			s.seenStart, s.began = j.Start, time.Now().Add(j.Start-now)
		}
		age := time.Since(s.began)
		if err := c.expired(j, age); err != nil {
			c.health.Expired(j.Context, err)
			return
		}
		limit := cmp.Or(j.limit, math.MaxInt64)
		if deadline, has := j.ctx.Deadline(); has {
			limit = age + min(limit-age, time.Until(deadline))
		}
		next = min(next, limit-age, c.health.Tick(age, limit))
	}
	s.tickIn(next)
}

func (s *supervisor) tickIn(period time.Duration) {
	s.period = period
	s.timer.Reset(max(leastTick, period))
}

// events receives what the control plane learns.
type events struct{ *Comm }

func (c events) Failed(from int, fault []byte) {
	c.update(func() { c.health.PeerFailed(from, fault) })
}

func (c events) Lost(rank int, loss control.Loss) {
	c.update(func() { c.health.PeerLost(rank, loss) })
}

func (c events) Left(rank int, finalCounts []byte) {
	c.update(func() { c.health.PeerLeft(rank, finalCounts) })
}

func (c events) Answer(asker int, question []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	busy := c.busyLocked()
	defer busy.actLocked()
	defer c.actLocked()
	return c.health.Answer(asker, question, &busy.health, recorder.Now())
}

// busyLocked returns the communicator whose running call comes before this one's next, or else this one.
func (c *Comm) busyLocked() *Comm {
	// A job on a stream begins without the turn, and lets go of it without ending.
	next, turn := c.jobs.first(), c.branch.turn
	switch {
	case c.running != nil || next != nil && next.state >= submitting:
	case turn != nil && turn.state < submitting:
		return turn.comm
	case c.forked && next == nil: // whatever is running was issued first, and one queue would run it first
		if i := slices.IndexFunc(c.comms, func(other *Comm) bool { return other.running != nil }); i >= 0 {
			return c.comms[i]
		}
	}
	return c
}
