package health

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
)

// rank is rank 1 of 4, with a record of what its State has asked for.
type rank struct {
	*State
	call    *Call
	issued  uint64
	results []bool // of each Complete
	inGrace bool
	polls   []*Poll
	slow    *Delay
	report  *Report
}

func newRank(number int) *rank {
	return &rank{State: &State{
		Config:  Config{Rank: number, Size: 4, WorldSize: 4, WorldRank: func(r int) int { return r }, Timeout: time.Minute},
		Backend: Backend{Synchronous: true},
	}}
}

type step func(*rank)

func (r *rank) play(steps ...step) *rank {
	for _, step := range steps {
		step(r)
		a := r.TakeActions()
		r.inGrace, r.polls = r.inGrace || a.StartGrace, append(r.polls, a.Polls...)
		if a.Slow != nil {
			r.slow = a.Slow
		}
		if a.Report != nil {
			r.report = a.Report
			r.Reported()
		}
	}
	return r
}

var ownContext, otherContext = make(chan struct{}), make(chan struct{})

func enter(ops ...hal.Op) step {
	return func(r *rank) {
		messages := call.Messages(ops)
		r.issued += uint64(len(ops) - messages)
		r.call = &Call{List: call.List{Ops: ops, Messages: messages}, Last: r.issued, Context: ownContext}
		r.Enter(r.call)
	}
}

var (
	barrier = enter(hal.Op{Kind: hal.Barrier})
	recv2   = enter(hal.Op{Kind: hal.Recv, Peer: 2})
)

func abortable(r *rank) { r.Abortable = true }
func paused(r *rank)    { r.Paused() }
func closes(r *rank)    { r.Close(ErrClosed) }
func timesOut(r *rank)  { r.Expired(ownContext, ErrTimeout) }
func stops(r *rank)     { r.Stop(context.Canceled, nil, 0) }

func completes(r *rank) {
	stands := r.Complete(0)
	if r.results = append(r.results, stands); !stands {
		r.Stop(nil, nil, 0)
	}
}

func graceEnds(r *rank) {
	if r.inGrace {
		r.GraceOver()
	}
}

func fails(err error) step { return func(r *rank) { r.Stop(err, nil, 0) } }

func lost(peer int) step { return func(r *rank) { r.PeerLost(peer, control.Loss{Why: "killed"}) } }

func reactorLost(peer int) step {
	return func(r *rank) { r.PeerLost(peer, control.Loss{Why: "exited", Reacted: true}) }
}

// These play steps on a peer, and give what it then says to the rank.

func peerFails(peer int, steps ...step) step {
	return func(r *rank) { r.PeerFailed(peer, newRank(peer).play(steps...).report.Fault.Data) }
}

func peerLeaves(peer int, steps ...step) step {
	return func(r *rank) { r.PeerLeft(peer, newRank(peer).play(steps...).FinalCounts()) }
}

func peerAborts(peer int, steps ...step) step {
	return func(r *rank) { r.Answer(peer, newRank(peer).play(steps...).AbortNotice(), nil, 0) }
}

// answered answers the oldest poll: the late ranks have made no call.
func answered(late, silent []int) step {
	return func(r *rank) {
		p := r.polls[0]
		r.polls, p.FromAll = r.polls[1:], control.Answers{Ranks: late, Silent: silent}
		for _, peer := range late {
			p.FromAll.Data = append(p.FromAll.Data, newRank(peer).Answer(r.Rank, p.All, nil, 0))
		}
		r.Polled(p)
	}
}

const toldOwn, toldNothing = "own", "nothing"

func (r *rank) told() string {
	switch {
	case r.report.Fault == nil:
		return toldNothing
	case r.report.PassOn < 0:
		return toldOwn
	}
	return fmt.Sprint("of ", r.report.PassOn)
}

func TestFailures(t *testing.T) {
	device := fails(errors.New("device"))
	mismatch := &engine.Mismatch{Peer: 2, Mine: hal.Op{Kind: hal.Barrier}, Theirs: hal.Op{Kind: hal.Broadcast}}
	elsewhere := func(r *rank) { r.RelativeFailed(&Origin{Culprits: []int{3}, Text: "lost 3"}) }
	for name, c := range map[string]struct {
		steps   []step
		results []bool
		kind    error // nil if it stays usable
		peers   []int
		text    string
		told    string
	}{
		"a backend's error":         {steps: []step{barrier, device}, kind: hal.ErrBackend, told: toldOwn},
		"one that wraps ErrAborted": {steps: []step{barrier, fails(hal.ErrAborted)}, kind: hal.ErrAborted, told: toldOwn},
		"one that claims nothing was sent": {
			steps: []step{barrier, fails(hal.ErrInvalid)}, kind: hal.ErrBackend, told: toldOwn},
		"opening keeps its kind": {steps: []step{enter(), fails(hal.ErrInvalid)}, kind: hal.ErrInvalid, told: toldOwn},
		"opening prefers its own reason": {
			steps: []step{enter(), peerFails(2, enter(), device), fails(hal.ErrUnavailable)}, kind: hal.ErrUnavailable, told: "of 2"},
		"a call prefers the first reason": {
			steps: []step{barrier, peerFails(2, barrier, device), device}, kind: hal.ErrPeer, peers: []int{2}, told: "of 2"},
		"a mismatch seen here beats one heard of": {
			steps: []step{barrier, peerFails(3, barrier, device), fails(mismatch)},
			kind:  hal.ErrMismatch, peers: []int{2}, text: "rank 1 called Barrier, but rank 2 called Broadcast", told: "of 3"},
		"an unreadable fault": {
			steps: []step{func(r *rank) { r.PeerFailed(2, []byte("{")) }}, kind: hal.ErrPeer, peers: []int{2}, text: "unreadable", told: toldOwn},
		"an unreadable final message": {
			steps: []step{func(r *rank) { r.PeerLeft(2, nil) }}, kind: hal.ErrPeer, peers: []int{2}, text: "unreadable", told: toldOwn},

		"a call that the failed rank completed finishes first": {
			steps:   []step{barrier, peerFails(2, barrier, completes, barrier, device), completes},
			results: []bool{true}, kind: hal.ErrPeer, peers: []int{2}, told: "of 2"},
		"but not for ever": {
			steps: []step{barrier, peerFails(2, barrier, completes, barrier, device), graceEnds, stops},
			kind:  hal.ErrPeer, peers: []int{2}, told: "of 2"},

		"a loss while idle": {steps: []step{lost(2)}, kind: hal.ErrPeer, peers: []int{2}, told: "of 2"},
		"a loss leaves time to finish": {
			steps: []step{barrier, lost(2), completes, graceEnds}, results: []bool{true}, kind: hal.ErrPeer, peers: []int{2}, told: "of 2"},
		"two losses": {steps: []step{barrier, lost(3), lost(2), graceEnds, stops}, kind: hal.ErrPeer, peers: []int{2, 3}, told: "of 2"},
		"a rank that exits in reaction": {
			steps: []step{barrier, lost(3), reactorLost(2), graceEnds, stops}, kind: hal.ErrPeer, peers: []int{3}, told: "of 3"},
		"a rank that has gone unseen since rank 0 closed": {
			steps: []step{recv2, peerLeaves(0, barrier), reactorLost(2), graceEnds, stops}, kind: hal.ErrPeer, peers: []int{0}, told: toldOwn},
		"a fault outweighs a rank that has gone unseen": {
			steps: []step{recv2, reactorLost(2), peerFails(3, barrier, device), stops}, kind: hal.ErrPeer, peers: []int{3}, told: "of 3"},
		"a loss after rank 0's": {steps: []step{lost(0), lost(2)}, kind: hal.ErrPeer, peers: []int{0}, told: "of 0"},
		"a loss outweighs a departure": {
			steps: []step{barrier, lost(3), peerLeaves(2), stops}, kind: hal.ErrPeer, peers: []int{3}, told: "of 3"},
		"a rank that left is not lost": {steps: []step{peerLeaves(2), lost(2)}},

		"a departure after the call":  {steps: []step{barrier, peerLeaves(2, barrier, completes), completes}, results: []bool{true}},
		"a departure of another peer": {steps: []step{recv2, peerLeaves(3), completes}, results: []bool{true}},
		"a departure before the call": {
			steps: []step{peerLeaves(2), recv2, stops}, kind: hal.ErrPeer, peers: []int{2}, text: "without completing Recv", told: toldOwn},
		"a departure because of another communicator": {
			steps: []step{barrier, peerLeaves(2, elsewhere), stops}, kind: hal.ErrPeer, peers: []int{3}, text: "lost 3", told: toldOwn},
		"a departure long after that": {
			steps: []step{barrier, peerLeaves(2, elsewhere, func(r *rank) { r.RelativeFailed(nil) }), stops},
			kind:  hal.ErrPeer, peers: []int{2}, told: toldOwn},

		"a timeout": {
			steps: []step{barrier, timesOut, stops, answered([]int{3}, nil)},
			kind:  context.DeadlineExceeded, peers: []int{3}, text: "GOCCL_TIMEOUT (1m0s) passed, and rank 3 had not entered", told: toldOwn},
		"a silent rank may be on time": {
			steps: []step{barrier, timesOut, stops, answered([]int{3}, []int{0, 2})}, kind: context.DeadlineExceeded, peers: []int{3}, told: toldOwn},
		"unless nobody else is late": {
			steps: []step{barrier, timesOut, stops, answered(nil, []int{2})},
			kind:  context.DeadlineExceeded, peers: []int{2}, text: "frozen", told: toldOwn},
		"a poll that takes too long blames nobody": {
			steps: []step{barrier, timesOut, stops, func(r *rank) { r.polls[0].TimedOut = true }, answered(nil, nil)},
			kind:  context.DeadlineExceeded, text: "could not be asked", told: toldOwn},
		"a result after the timeout": {
			steps:   []step{barrier, timesOut, completes, answered(nil, nil)},
			results: []bool{false}, kind: context.DeadlineExceeded, text: "every rank had entered", told: toldOwn},
		"another's timeout blames the late rank": {
			steps: []step{barrier, peerFails(2, barrier, timesOut, stops, answered([]int{3}, nil)), stops},
			kind:  hal.ErrPeer, peers: []int{3}, told: "of 2"},
		"a shared deadline needs no second poll": {
			steps: []step{barrier, peerFails(2, barrier, timesOut, stops, answered([]int{3}, nil)),
				func(r *rank) { r.Stop(context.Canceled, context.DeadlineExceeded, 0) }},
			kind: context.DeadlineExceeded, peers: []int{3}, told: "of 2"},
		"a later call's context": {
			steps: []step{barrier, func(r *rank) { r.Expired(otherContext, context.Canceled) }, stops}, kind: hal.ErrAborted, told: toldOwn},

		"Close":                        {steps: []step{barrier, closes, stops}, kind: ErrClosed, told: toldNothing},
		"a result that beats Close":    {steps: []step{barrier, closes, completes}, results: []bool{true}, kind: ErrClosed, told: toldNothing},
		"Close after a failure":        {steps: []step{lost(2), closes}, kind: hal.ErrPeer, peers: []int{2}, told: "of 2"},
		"a failure after Close":        {steps: []step{closes, lost(2)}, kind: ErrClosed, told: toldNothing},
		"a failure of this rank's Run": {steps: []step{func(r *rank) { r.RunFailed(3) }, graceEnds}, kind: hal.ErrPeer, peers: []int{3}, told: toldNothing},

		"no result once a device's communicator is broken": {
			steps:   []step{abortable, barrier, peerFails(2, barrier, device), completes},
			results: []bool{false}, kind: hal.ErrPeer, peers: []int{2}, told: "of 2"},
		"no result after acknowledging an abort": {
			steps:   []step{abortable, barrier, lost(3), peerAborts(2, barrier), completes},
			results: []bool{false}, kind: hal.ErrPeer, peers: []int{3}, told: "of 3"},
		"nor of a later call": {
			steps:   []step{abortable, peerAborts(2, lost(0)), recv2, completes},
			results: []bool{false}, kind: hal.ErrPeer, peers: []int{0}, told: toldOwn},
		"but of one that the aborting rank completed": {
			steps:   []step{abortable, barrier, peerAborts(2, barrier, completes), completes, barrier, completes},
			results: []bool{true, false}, kind: hal.ErrPeer, peers: []int{2}, told: toldOwn},
		"a result after a pause, if all vouch for it": {
			steps: []step{abortable, barrier, paused, answered([]int{0, 2}, []int{3}), answered([]int{0, 2, 3}, nil), completes}, results: []bool{true}},
		"none if a peer has gone meanwhile": {
			steps:   []step{abortable, barrier, paused, answered([]int{0, 3}, nil), graceEnds, completes},
			results: []bool{false}, kind: hal.ErrPeer, peers: []int{2}, told: toldOwn},
		"none if rank 0 died and the others exited": {
			steps:   []step{abortable, barrier, lost(0), paused, answered(nil, nil), completes},
			results: []bool{false}, kind: hal.ErrPeer, peers: []int{0}, told: "of 0"},
		"a backend that waits inside its call": {
			steps: []step{barrier, func(r *rank) { r.FailedInside(hal.ErrBackend) }}, kind: hal.ErrBackend, told: toldOwn},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRank(1).play(c.steps...)
			assert.Equal(t, c.results, r.results)
			assert.Empty(t, r.polls)
			if c.kind == nil {
				assert.True(t, r.Usable())
				return
			}
			require.True(t, r.Settled())
			assert.Equal(t, c.told, r.told())
			err := r.Err(r.call)
			require.ErrorIs(t, err, c.kind)
			assert.ErrorContains(t, err, c.text)
			var peers []int
			if blamed, ok := errors.AsType[*hal.PeerError](err); ok && len(blamed.Peers) > 0 {
				peers = blamed.Peers
			}
			assert.Equal(t, c.peers, peers)
			assert.ErrorIs(t, r.Err(r.call), hal.ErrAborted)
		})
	}
}

// Whatever happens in whatever order, a rank that has stopped its call ends up settled, with one report.
func TestEveryOrderOfEventsSettles(t *testing.T) {
	events := []step{
		func(r *rank) { r.Failed(hal.ErrBackend) }, timesOut, closes, lost(3), peerLeaves(2), graceEnds,
		peerFails(2, barrier, fails(hal.ErrBackend)), peerAborts(0), func(r *rank) { r.Abort(errors.New("why")) },
	}
	for n := range len(events) * len(events) * len(events) {
		for _, ends := range []step{stops, completes} {
			pick := func(place int) step { return events[n/place%len(events)] }
			r := newRank(1).play(abortable, barrier, pick(1), pick(len(events)), ends, pick(len(events)*len(events)), graceEnds, closes)
			if len(r.polls) > 0 {
				r.play(answered(nil, nil))
			}
			require.True(t, r.Settled(), "order %d", n)
			first := r.report
			require.Same(t, first, r.play(events...).report)
			require.Error(t, r.Err(r.call))
		}
	}
}

func TestASlowCallIsLoggedOnce(t *testing.T) {
	r := newRank(1)
	r.Synchronous = false
	var next time.Duration
	at := func(age time.Duration) step { return func(r *rank) { next = r.Tick(age, time.Second) } }
	r.play(barrier, at(0))
	assert.Equal(t, time.Second/2, next)
	r.play(at(next), answered([]int{2}, nil), at(900*time.Millisecond))
	assert.Equal(t, []int{2}, r.slow.Late)
	assert.Empty(t, r.polls)
	assert.True(t, r.Usable())
}

// The control plane gives an equal question the answers of a poll that is under way. Ranks may have entered since those.
func TestATimeoutSharesNoEarlierPoll(t *testing.T) {
	ticks := func(age time.Duration) step { return func(r *rank) { r.Tick(age, time.Minute) } }
	final := newRank(1).play(barrier, timesOut, stops, graceEnds).polls[0].All
	assert.Equal(t, final, newRank(2).play(barrier, timesOut, stops, graceEnds).polls[0].All, "ranks that time out together share one")
	for _, age := range []time.Duration{cycleAfter, slowAfter} {
		assert.NotEqual(t, final, newRank(2).play(barrier, ticks(age)).polls[0].All)
	}
}
