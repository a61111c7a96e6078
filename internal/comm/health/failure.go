package health

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
)

// ErrClosed is the cause of a communicator that was usable until it was closed.
var ErrClosed = fmt.Errorf("%w: it was closed", hal.ErrAborted)

// ErrTimeout is the cause when GOCCL_TIMEOUT has passed.
var ErrTimeout = fmt.Errorf("%w (GOCCL_TIMEOUT)", context.DeadlineExceeded)

// causeKind is kept apart from the error, which may wrap anything that a caller gave.
type causeKind uint8

const (
	failedHere causeKind = iota
	gaveUp               // a context or the timeout ended
	peerFailed
	mismatched
	ended // by this rank's own Close, Abort or Shrink
)

// notice is what the other ranks are to be told. From 0 up, it is the rank whose fault or loss is to be passed on.
type notice int

const (
	tellOwn     notice = -1
	tellNothing notice = -2
)

type cause struct {
	err    error
	kind   causeKind
	notice notice
	origin *Origin // nil if err says it all
}

func peerCause(kind error, peers []int, text string, n notice) cause {
	c := cause{err: &hal.PeerError{Err: kind, Peers: peers, Text: text}, kind: peerFailed, notice: n}
	if errors.Is(kind, hal.ErrMismatch) {
		c.kind = mismatched
	}
	return c
}

// failure is the state of a communicator that is not usable.
type failure struct {
	cause       cause
	context     <-chan struct{} // if the cause is that a context ended, its channel
	stopped     *needs          // of the call that was running
	delay       *Delay          // of that call
	urgent      bool            // the running call will not return before the others have been told
	interrupted bool            // the cause is the context of a call that had not begun
	returned    bool            // a call has returned the cause
}

// Report is the news of a failure.
type Report struct {
	PassOn    int            // the rank whose fault or loss is to be repeated, or negative
	Fault     *control.Fault // what to say otherwise; nil for nothing
	Origin    *Origin        // for the rank's related communicators; nil if it does not concern them
	SaveTrace bool
}

// Classify makes sure that err is nil or of one of the documented kinds.
func Classify(err error) error {
	for _, kind := range [...]error{
		nil, hal.ErrBackend, hal.ErrMismatch, hal.ErrPeer, hal.ErrAborted, hal.ErrInvalid, hal.ErrUnsupported,
		hal.ErrUnavailable, context.Canceled, context.DeadlineExceeded,
	} {
		if errors.Is(err, kind) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", hal.ErrBackend, err)
}

// breakWith breaks the communicator, unless it is broken already.
func (s *State) breakWith(c cause) {
	if s.phase != usable {
		return
	}
	if s.dead != nil && c.kind == peerFailed {
		c = cause{err: s.dead, kind: peerFailed, notice: notice(s.dead.Peers[0])}
	}
	s.phase, s.cause, s.act().Break = broken, c, true
	s.explain()
}

// Failed takes an error of the backend's.
func (s *State) Failed(err error) {
	opening := s.running != nil && len(s.running.Ops) == 0
	c := cause{err: Classify(err), notice: tellOwn}
	switch {
	case errors.Is(err, hal.ErrMismatch):
		c.kind = mismatched
	case errors.Is(err, hal.ErrPeer):
		c.kind = peerFailed
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		c.kind = gaveUp
	case !opening && (errors.Is(err, hal.ErrInvalid) || errors.Is(err, hal.ErrUnsupported)):
		// To a caller those two promise that nothing was sent.
		c.err = fmt.Errorf("%w: %v", hal.ErrBackend, err) //nolint:errorlint // hides its kind on purpose
	}
	_, seenHere := errors.AsType[*engine.Mismatch](err)
	heard := s.phase == broken && (s.cause.kind == peerFailed || s.cause.kind == mismatched)
	if heard && (seenHere || opening && c.kind != peerFailed && c.kind != gaveUp) {
		s.cause.err, s.cause.kind, s.cause.origin = c.err, c.kind, nil // this rank's own reason is the better one
	}
	s.breakWith(c)
}

// FailedInside is Failed from a backend whose call will not return until the failure is settled.
func (s *State) FailedInside(err error) {
	s.urgent = true
	s.Failed(err)
	s.explain()
}

// Expired says that the timeout, or a context that a call is using, has ended with err. done is that call's Context.
func (s *State) Expired(done <-chan struct{}, err error) {
	if s.phase != usable {
		return
	}
	if s.context = done; s.running == nil || !s.owns(s.running) {
		s.interrupted, err = true, &hal.PeerError{Err: err, Text: "the call had not begun"}
	}
	s.breakWith(cause{err: err, kind: gaveUp, notice: tellOwn})
}

// Abort breaks the communicator at the caller's wish.
func (s *State) Abort(why error) {
	s.end(why, fmt.Sprintf("rank %d aborted the communicator (%v)", s.Rank, why))
}

// Abandon breaks the communicator, so that ranks in other calls follow this one into Shrink.
func (s *State) Abandon() {
	s.end(errors.New("Shrink was called"), fmt.Sprintf("rank %d has left for Shrink", s.Rank)) //nolint:staticcheck // a method's name
}

// end breaks the communicator for a reason of this rank's own, and tells the others text.
func (s *State) end(why error, text string) {
	err := fmt.Errorf("%w: %w", hal.ErrAborted, why)
	s.breakWith(cause{err: err, kind: ended, notice: tellOwn, origin: s.originOf([]int{s.Rank}, text)})
}

// Close breaks the communicator with err, of which the others learn only from this rank's leaving.
func (s *State) Close(err error) { s.breakWith(cause{err: err, kind: ended, notice: tellNothing}) }

// owns reports whether the cause may be given to c, which is nil for a call that was never admitted.
func (s *State) owns(c *Call) bool { return s.context == nil || c != nil && c.Context == s.context }

// explain moves on from the phase broken, once the running call has stopped.
func (s *State) explain() {
	if s.phase != broken || s.running != nil && !s.urgent {
		return
	}
	if s.phase = explaining; s.running != nil {
		s.stopped = s.needsOf(s.running)
	}
	m, mismatch := errors.AsType[*engine.Mismatch](s.cause.err)
	switch {
	case s.cause.kind == mismatched && mismatch && m.Counts && m.Detail == "" && s.stopped != nil:
		s.poll(&Poll{purpose: forMismatch, Each: map[int][]byte{m.Peer: encode(question{Kind: askCall})}})
	case s.cause.kind == mismatched && mismatch:
		s.reportMismatch(m, call.Describe(&m.Mine), call.Describe(&m.Theirs))
	case s.cause.kind == gaveUp && s.stopped != nil && !s.interrupted:
		s.findLate()
	default:
		s.report()
	}
}

// reportMismatch shows both sides.
func (s *State) reportMismatch(m *engine.Mismatch, mine, theirs string) {
	text := fmt.Sprintf("rank %d called %s, but rank %d called %s", s.Rank, mine, m.Peer, theirs)
	switch {
	case m.Detail != "":
		text = "in " + mine + ", " + m.Detail
	case m.Mine.Seq != m.Theirs.Seq && !m.Mine.Kind.PointToPoint() && !m.Theirs.Kind.PointToPoint():
		text += fmt.Sprintf("; these are their collectives %d and %d, so one had a call refused that the other had not",
			m.Mine.Seq, m.Theirs.Seq)
	}
	s.reportMismatchText(m.Peer, text)
}

func (s *State) reportMismatchText(peer int, text string) {
	s.cause.err = &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{peer}, Text: text}
	s.report()
}

func (s *State) report() {
	f := s.fault()
	r := &Report{PassOn: int(s.cause.notice), SaveTrace: !errors.Is(s.cause.err, ErrClosed)}
	if s.cause.notice != tellNothing {
		// Faults with one key have one effect on every rank.
		r.Fault = &control.Fault{Key: fmt.Sprint(f.Mismatch, f.Own, f.Entered, f.Completed), Data: encode(f)}
	}
	r.Origin = s.Origin()
	s.phase, s.act().Report = reporting, r
}

// Origin returns the failure as it concerns the rank's related communicators, or nil if it does not.
func (s *State) Origin() *Origin {
	if s.cause.notice == tellNothing {
		return nil
	}
	f := s.fault()
	f.Text += s.worldRanks(f.Peers)
	f.err = s.cause.err
	return &f.Origin
}

// Reported says that the Report has been carried out.
func (s *State) Reported() { s.phase = settled }

// fault words the cause for the other ranks.
func (s *State) fault() fault {
	c, me := &s.cause, []int{s.Rank}
	f := fault{Peers: me, Entered: s.counts.entered, Completed: s.counts.completed}
	text := fmt.Sprintf("rank %d failed (%v)", s.Rank, c.err)
	blamed, named := errors.AsType[*hal.PeerError](c.err)
	switch {
	case c.kind == gaveUp:
		text = fmt.Sprintf("rank %d gave up (%v)", s.Rank, c.err)
		if s.delay != nil && s.stopped.collective > 0 && len(s.stopped.messages) == 0 {
			f.Delay = &Delay{cutList(s.delay.Late), cutText(s.delay.Text, maxText)}
		}
		if s.delay != nil && s.delay.Late != nil && errors.Is(c.err, context.DeadlineExceeded) {
			f.Peers = cutList(s.delay.Late) // this rank was on time
		}
	case c.kind == mismatched && named:
		f.Peers, text = slices.Concat(me, cutList(blamed.Peers)), blamed.Text
	case c.kind == peerFailed && named:
		f.Peers, text = cutList(blamed.Peers), blamed.Text
	}
	f.Origin = *s.originOf(f.Peers, text)
	if f.Mismatch = c.kind == mismatched; c.origin != nil {
		f.Origin = *c.origin
	}
	f.Own = c.kind == gaveUp || slices.Contains(f.Peers, s.Rank)
	if s.origin != nil && c.notice == tellOwn && errors.Is(c.err, s.origin.err) {
		f.Culprits, f.Peers = s.origin.Culprits, s.fromWorld(s.origin.Culprits) // the caller has passed that error on
	}
	return f
}

func (s *State) originOf(ranks []int, text string) *Origin {
	return &Origin{Culprits: s.toWorld(ranks), Text: cutText(text, maxText)}
}

func (s *State) toWorld(ranks []int) (world []int) {
	for _, rank := range ranks {
		world = append(world, s.WorldRank(rank))
	}
	return world
}

// fromWorld returns the numbers here of those world ranks that are in this communicator.
func (s *State) fromWorld(world []int) (ranks []int) {
	for rank := range s.Size {
		if slices.Contains(world, s.WorldRank(rank)) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// causeFrom returns the cause for a failure that began on another communicator.
func (s *State) causeFrom(o *Origin, text string) cause {
	kind := hal.ErrPeer
	if o.Cycle != "" {
		kind = hal.ErrMismatch
	}
	c := peerCause(kind, s.others(s.fromWorld(o.Culprits)), text, tellOwn)
	c.origin = &Origin{Mismatch: o.Cycle != "", Culprits: o.Culprits, Text: cutText(text, maxText), Cycle: o.Cycle}
	return c
}

// worldRanks returns a note on the world ranks of ranks, if they differ.
func (s *State) worldRanks(ranks []int) string {
	world := s.toWorld(ranks)
	switch {
	case slices.Equal(ranks, world):
		return ""
	case len(ranks) == 1:
		return fmt.Sprintf(" (rank %d is world rank %d)", ranks[0], world[0])
	}
	return fmt.Sprintf(" (%s are world %s)", call.Ranks(ranks), call.Ranks(world))
}

// WithWorldRanks adds to err the world ranks of the peers that it blames.
func (s *State) WithWorldRanks(err error) error {
	if blamed, ok := errors.AsType[*hal.PeerError](err); ok {
		if note := s.worldRanks(blamed.Peers); note != "" {
			return fmt.Errorf("%w%s", err, note)
		}
	}
	return err
}

// Cause returns why the communicator is broken, or nil.
func (s *State) Cause() error { return s.WithWorldRanks(s.cause.err) }

// Aborted returns the error for a call that fails only because of another's failure.
func (s *State) Aborted() error {
	if s.cause.kind == ended {
		return s.cause.err
	}
	return fmt.Errorf("%w by an earlier failure: %w", hal.ErrAborted, s.Cause())
}

// Err returns the error for c, which is nil for a call that was never admitted. The first call that may have the
// cause gets it, and all others get Aborted. The state is settled.
func (s *State) Err(c *Call) error {
	err := s.Peek(c)
	s.returned = s.returned || s.owns(c) && s.cause.kind != ended
	return err
}

// Peek is Err, but leaves the cause to the next call.
func (s *State) Peek(c *Call) error {
	if s.returned || !s.owns(c) || s.cause.kind == ended {
		return s.Aborted()
	}
	return s.Cause()
}

// Culprits returns the world ranks to blame, if a call has returned ErrPeer.
func (s *State) Culprits() []int {
	if !s.returned || s.cause.kind != peerFailed {
		return nil
	}
	return s.fault().Culprits
}
