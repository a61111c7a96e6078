// Package health decides when one rank's communicator is broken, why, and who is to blame.
//
// A State has no lock, clock or I/O. Its owner tells it of calls and events, one at a time, and carries out the Actions
// that it then asks for. A failure passes through these phases:
//
//	usable      calls run
//	broken      the running call is being stopped; a better cause may still replace the first
//	explaining  a poll is finding out who is late, or what a peer called
//	reporting   the other ranks are being told, and the flight record saved
//	settled     calls return their errors
package health

import (
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Config describes the communicator.
type Config struct {
	ID         string // equal on all its ranks
	Rank, Size int
	WorldSize  int
	WorldRank  func(rank int) int // -1 if rank is out of range
	Derived    bool               // by Split or Shrink
	Timeout    time.Duration      // GOCCL_TIMEOUT, for messages
}

// Backend is what calls on the backend are known to do.
type Backend struct {
	// Abortable is true if a peer's abort can let a call complete here on bad data.
	Abortable bool
	// Synchronous is true if no call completes before its other ranks have entered it.
	Synchronous bool
	// StrictBatches is true if no message completes before all those of its batches are matched.
	StrictBatches bool
}

// Call is a batch that has been admitted. One without operations stands for opening the communicator.
type Call struct {
	call.List
	Last            uint64          // the number of its last collective
	Context         <-chan struct{} // the Done channel of its context
	Start           time.Duration   // on the recorder's clock
	Label           string
	Elsewhere       uint64 // the collectives before it, on other queues, that all its ranks take part in
	ElsewhereFailed bool   // a communicator of those has failed, and has not been shrunk
	OnHost          bool   // it goes through ccl's own engine
	Idle            bool   // it waits for work to come, so it is never slow, and its time does not count

	position uint64 // of its first entry in the recorder
}

func (c *Call) hasCollectives() bool { return len(c.Ops) > c.Messages }

// Actions are what a State asks of its owner.
type Actions struct {
	Break      bool    // end the backend's context
	StartGrace bool    // call GraceOver after GracePeriod
	Link       []int   // keep a direct link to these ranks
	Polls      []*Poll // carry out each, and give it to Polled
	Slow       *Delay  // log that the running call is slow
	Report     *Report // carry it out, and then call Reported
}

type phase uint8

const (
	usable phase = iota
	broken
	explaining
	reporting
	settled
)

// State is one rank's view of one communicator.
type State struct {
	Config
	Backend

	phase   phase
	running *Call
	serial  uint64 // calls entered so far
	counts  counts
	origin  *Origin // a related communicator's failure, since which no call of this rank has completed
	pending *pending
	acting  bool
	actions Actions

	departed   map[int]*finalCounts
	dead       *hal.PeerError // the ranks known to have died, which outweigh any that only react to that
	firstDelay *fault         // the first that names late ranks
	disputed   *fault         // the latest mismatch that another rank has found with this one
	wait       wait
	failure

	Recorder recorder.Recorder
}

// Acting reports whether TakeActions has anything.
func (s *State) Acting() bool { return s.acting }

// TakeActions returns what has been asked for since it was last called.
func (s *State) TakeActions() Actions {
	a := s.actions
	s.actions, s.acting = Actions{}, false
	return a
}

func (s *State) act() *Actions {
	s.acting = true
	return &s.actions
}

// Usable reports whether the communicator is not broken.
func (s *State) Usable() bool { return s.phase == usable }

// Settled reports whether the communicator is broken, and Err may be called.
func (s *State) Settled() bool { return s.phase == settled }

// Enter counts and records c, and reports whether it is to be performed. If so, Complete or Stop follows.
func (s *State) Enter(c *Call) bool {
	c.position = s.Recorder.Added()
	s.counts.enter(c, &s.Recorder, s.phase == usable)
	if s.phase != usable {
		s.Recorder.End(c.position, c.Ops, recorder.Skipped, c.Start, c.Start)
		return false
	}
	s.running = c
	s.serial++
	if len(s.departed) > 0 {
		s.checkDepartures()
	}
	return true
}

// EnterCollectives says that the running call has got past its messages.
func (s *State) EnterCollectives() { s.counts.entered = s.running.Last }

// Complete ends the running call, for which the backend has returned nil, and reports whether its result stands.
// It does whatever has happened to other ranks meanwhile, unless one of them may have aborted it, or its own time is up.
// If it does not, Stop follows.
func (s *State) Complete(now time.Duration) bool {
	c := s.running
	if s.pending != nil && !s.pending.allows(c) {
		s.breakWith(s.pending.cause)
	}
	if s.phase != usable && (s.Abortable || s.cause.kind == gaveUp && s.owns(c)) {
		return false
	}
	start := c.Start
	if c.Idle {
		s.Recorder.Idle += now - start
		start = now
	}
	s.Recorder.End(c.position, c.Ops, recorder.Done, start, now)
	s.counts.complete(c)
	s.running = nil
	if s.pending != nil && s.pending.afterCall {
		s.breakWith(s.pending.cause)
	}
	if s.phase != usable {
		s.explain()
	}
	return true
}

// Stop ends the running call without a result. err is the backend's error, if it gave one.
// expired is the error of the call's own context or timeout, if that has ended.
func (s *State) Stop(err, expired error, now time.Duration) {
	c := s.running
	if err != nil {
		s.Failed(err)
	}
	if s.phase == broken && expired != nil && s.cause.kind == peerFailed && s.dead == nil {
		s.cause.err, s.cause.kind = expired, gaveUp // ranks that share a deadline each report their own
	}
	s.Recorder.End(c.position, c.Ops, recorder.Failed, c.Start, now)
	s.stopped, s.running = s.needsOf(c), nil
	s.explain()
}
