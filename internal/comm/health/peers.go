package health

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
)

// GracePeriod lets a running call finish when a peer that has done its part exits without closing, and lets a more
// telling cause arrive.
const GracePeriod = 200 * time.Millisecond

// pending is a failure that has not broken the communicator yet.
type pending struct {
	cause     cause
	afterCall bool   // it does when the running call has completed
	inGrace   bool   // it does at GraceOver
	aborted   bool   // a peer is about to abort
	valid     uint64 // the last collective that every such peer had completed
}

// allows reports whether a result of c can be trusted.
func (p *pending) allows(c *Call) bool { return !p.aborted || c.Messages == 0 && c.Last <= p.valid }

func (s *State) postpone(c cause) *pending {
	if s.pending == nil {
		s.pending = &pending{cause: c, valid: math.MaxUint64}
	}
	return s.pending
}

// breakSoon breaks the communicator after the grace period, unless something more telling does so first.
func (s *State) breakSoon(c cause) {
	if p := s.postpone(c); s.phase == usable && !p.inGrace {
		p.inGrace, s.act().StartGrace = true, true
	}
}

// GraceOver answers Actions.StartGrace.
func (s *State) GraceOver() { s.breakWith(s.pending.cause) }

// PeerFailed takes another rank's fault.
func (s *State) PeerFailed(from int, data []byte) {
	f, ok := decode[fault](s, from, data)
	if !ok {
		return
	}
	if s.firstDelay == nil && f.Delay != nil {
		s.firstDelay = &f
	}
	kind, peers := hal.ErrPeer, s.others(f.Peers)
	if f.Mismatch {
		if kind = hal.ErrMismatch; slices.Contains(f.Peers, s.Rank) {
			s.disputed = &f
		}
	}
	if len(peers) == 0 && len(f.Peers) > 0 {
		peers = []int{from} // it blames this rank alone
	}
	why := peerCause(kind, peers, f.Text, notice(from))
	why.origin = &f.Origin
	switch c := s.running; {
	case c == nil || !c.hasCollectives() || c.Last-uint64(len(c.Ops)-c.Messages) >= f.Completed:
		s.breakWith(why)
	case c.Last > f.Completed:
		// A rank that issues these collectives singly may be letting one finish, and needs this one for that.
		why.notice = tellOwn
		s.breakWith(why)
	default:
		// The sender has completed this call, so every rank is in it or past it, and it can finish here too.
		if p := s.postpone(why); !p.afterCall {
			p.cause, p.afterCall = why, true
		}
		if f.Own {
			s.breakSoon(why) // what went wrong there may hold it up after all
		}
	}
}

// PeerLost takes the loss of a rank.
func (s *State) PeerLost(rank int, loss control.Loss) {
	dead := &hal.PeerError{Err: hal.ErrPeer, Peers: []int{rank}, Text: loss.Describe(rank)}
	if s.origin != nil && !slices.Contains(s.origin.Culprits, s.WorldRank(rank)) {
		dead.Text += "; before that, on another communicator: " + s.origin.Text
	}
	why := cause{err: dead, kind: peerFailed, notice: notice(rank)}
	switch {
	case s.departed[rank] != nil || s.returned:
		return
	case loss.Reacted: // any other cause is better
		for _, first := range slices.Backward(slices.Sorted(maps.Keys(s.departed))) {
			if f := s.departed[first]; f.Entered > f.Completed {
				text := fmt.Sprintf("rank %d closed the communicator without completing collective %d", first, f.Entered)
				why = peerCause(hal.ErrPeer, []int{first}, text, tellOwn)
			}
		}
	case s.dead == nil:
		s.dead = dead
	// Without rank 0, nobody says whether a later loss is a reaction.
	case s.dead.Peers[0] != 0 && len(loss.Cut) == 0 && !slices.Contains(s.dead.Peers, rank):
		dead.Peers = s.others(append(dead.Peers, s.dead.Peers...))
		dead.Text = fmt.Sprintf("lost %s; rank %d: %s", call.Ranks(dead.Peers), rank, loss.Why)
		if errors.Is(s.cause.err, s.dead) {
			s.cause.err = dead
		}
		s.dead = dead
	}
	if s.running == nil {
		s.breakWith(why)
	} else {
		s.breakSoon(why)
	}
}

// PeerLeft takes the final counts of a rank that has closed the communicator.
func (s *State) PeerLeft(rank int, data []byte) {
	f, ok := decode[finalCounts](s, rank, data)
	if !ok {
		return
	}
	mine, found := f.Messages[s.Rank]
	if f.Messages = nil; found {
		f.Messages = map[int]traffic{s.Rank: mine}
	}
	if s.departed == nil {
		s.departed = map[int]*finalCounts{}
	}
	if s.departed[rank] = &f; s.running != nil && s.phase == usable {
		s.checkDepartures()
	}
}

// RunFailed says that the function of a rank of the same Run has failed.
func (s *State) RunFailed(worldRank int) {
	o := &Origin{Culprits: []int{worldRank}}
	c := s.causeFrom(o, fmt.Sprintf("rank %d of this Run has failed", worldRank))
	c.notice = tellNothing
	s.breakSoon(c)
}

// RelativeFailed takes the Origin of a Report on another communicator of this rank, or nil once the rank has gone on.
func (s *State) RelativeFailed(o *Origin) {
	if s.origin = o; o != nil && slices.Contains(s.current().probes, o.Cycle) {
		s.breakWith(s.causeFrom(o, o.Text))
	}
}

// AbortNotice returns the question to put to all ranks before the backend is aborted. An aborted kernel stops waiting
// but still signals its neighbours, so a rank that has not answered could take bad data for a result.
func (s *State) AbortNotice() []byte {
	q := question{Kind: tellAbort, Need: progress{Collectives: s.counts.completed}}
	if s.dead != nil {
		q.Dead = cutList(s.dead.Peers)
	}
	return encode(q)
}

func (s *State) peerAborts(from int, q *question) {
	why := peerCause(hal.ErrPeer, []int{from}, fmt.Sprintf("rank %d closed the communicator with work outstanding", from), tellOwn)
	if dead := s.others(q.Dead); len(dead) > 0 {
		why = peerCause(hal.ErrPeer, dead, "lost "+call.Ranks(dead), tellOwn)
	}
	s.breakSoon(why)
	s.pending.aborted, s.pending.valid = true, min(s.pending.valid, q.Need.Collectives)
}

// Paused says that this process may have been paused for so long that its peers have aborted without waiting for it.
// The running call's result is then not to be given to Complete while Confirming is true.
func (s *State) Paused() {
	if s.current().confirming = s.phase == usable; s.wait.confirming {
		s.pollPeers(forPause, askSound, s.needsOf(s.running))
	}
}

// Confirming reports whether the running call's peers have yet to vouch for its result.
func (s *State) Confirming() bool { return s.wait.confirming && s.phase == usable }

// confirm takes the answers to askSound. A peer vouches by answering, or by having left with its part done.
func (s *State) confirm(p *Poll) {
	var missing []int
	for rank := range s.Size {
		_, needed := p.needs.messages[rank]
		if (needed || p.needs.collective > 0) && rank != s.Rank && s.departed[rank] == nil &&
			!isIn(p.FromEach.Ranks, rank) && !isIn(p.FromAll.Ranks, rank) {
			missing = append(missing, rank)
		}
	}
	gone := slices.DeleteFunc(slices.Clone(missing), func(rank int) bool {
		return p.TimedOut || isIn(p.FromEach.Silent, rank) || isIn(p.FromAll.Silent, rank)
	})
	switch {
	case len(missing) == 0:
		s.wait.confirming = false
	case len(gone) == 0:
		s.Paused() // they may be paused too
	case s.pending != nil:
		s.breakWith(s.pending.cause)
	default:
		s.breakSoon(peerCause(hal.ErrPeer, gone, call.Ranks(gone)+" gave up or exited while this process was paused", tellOwn))
	}
}

func isIn(ascending []int, rank int) bool {
	_, found := slices.BinarySearch(ascending, rank)
	return found
}
