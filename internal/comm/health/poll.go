package health

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Poll is questions for other ranks. The State's owner puts them, and fills in the rest.
type Poll struct {
	Each map[int][]byte // a question for each of some ranks
	All  []byte         // one for all; nil for none

	FromEach, FromAll control.Answers
	TimedOut          bool // the answers are not to be had

	purpose purpose
	serial  uint64 // of the call that it concerns
	needs   *needs
}

type purpose uint8

const (
	forNothing purpose = iota
	forMismatch
	forLate
	forSlow
	forCycle
	forPause
)

func (s *State) poll(p *Poll) {
	p.serial = s.serial
	a := s.act()
	a.Polls = append(a.Polls, p)
}

// pollPeers asks a question of the ranks that a call needs.
func (s *State) pollPeers(why purpose, kind questionKind, n *needs) {
	p := &Poll{purpose: why, needs: n, Each: map[int][]byte{}}
	for peer, t := range n.messages {
		p.Each[peer] = encode(question{Kind: kind, Need: progress{traffic: t}})
	}
	if n.collective > 0 {
		p.All = encode(question{Kind: kind, Need: progress{Collectives: n.collective}, Final: why == forLate})
	}
	s.poll(p)
}

// Polled takes a Poll that has been carried out.
func (s *State) Polled(p *Poll) {
	switch p.purpose {
	case forMismatch:
		m, _ := errors.AsType[*engine.Mismatch](s.cause.err)
		theirs := call.Describe(&m.Theirs) + " with other counts or another label"
		if st := s.statuses(p.FromEach)[m.Peer]; st.Call != "" && !st.Elsewhere {
			theirs = st.Call
		} else if f := s.disputed; f != nil && slices.Contains(f.Peers, m.Peer) { // it has shown both sides, and gone on
			s.reportMismatchText(m.Peer, f.Text)
			return
		}
		s.reportMismatch(m, s.stopped.text, theirs)
	case forLate:
		if !s.reportKnownDelay() {
			s.reportDelay(s.delayOf(p))
		}
	case forPause:
		if s.Confirming() {
			s.confirm(p)
		}
	case forSlow, forCycle:
		if s.running == nil || s.serial != p.serial || s.phase != usable {
			return
		}
		if s.wait.polling = false; p.purpose == forSlow {
			s.act().Slow = s.delayOf(p)
		} else {
			s.chooseEdge(p)
		}
	}
}

// Answer answers a rank's question. busy is the state of the rank's communicator whose running call must end before
// another begins on this one, or nil. It may be s, and may be left with Actions.
func (s *State) Answer(asker int, data []byte, busy *State, now time.Duration) []byte {
	q, ok := decode[question](s, asker, data)
	if !ok {
		return nil
	}
	late := q.Need.awaits(progress{s.counts.entered, s.counts.with(asker).entered})
	holding := 0
	if !late {
		holding = s.holding(asker, q.Need)
	}
	blocked := holding > 0 || late && busy != nil && busy.running != nil
	switch {
	case q.Kind == tellAbort && asker != s.Rank:
		s.peerAborts(asker, &q)
	case q.Kind == tellProbe && blocked && q.Probe != nil && s.phase == usable:
		s.receiveProbe(*q.Probe, busy, holding > 0)
	case q.Kind == askCall, q.Kind == askLate && (late || holding > 0),
		q.Kind == askSound && (s.phase == usable || !q.Need.awaits(progress{s.counts.completed, s.counts.with(asker).completed})):
		st := s.status(busy, now)
		st.Call, st.Holding = cutText(st.Call, maxCallText), holding
		return encode(st)
	}
	return nil
}

func (s *State) status(busy *State, now time.Duration) status {
	if busy != nil && busy.running != nil && len(busy.running.Ops) > 0 {
		w := busy.current()
		st := status{Call: busy.running.describe(), Elsewhere: busy != s, For: now - busy.running.Start, Depth: 1, Awaits: w.awaits}
		if w.edge != nil {
			st.Depth += w.edge.Depth
		}
		return st
	}
	last, called := s.Recorder.Last()
	switch {
	case !called:
		return status{}
	case s.stopped != nil:
		return status{Call: s.stopped.text, For: now - last.End}
	case last.State == recorder.Refused:
		return status{Call: "a refused " + call.Name(last.Kind), For: now - last.End}
	}
	return status{Call: call.Describe(new(last.Op())), For: now - last.End}
}

func (s *State) statuses(answers ...control.Answers) map[int]status {
	statuses := map[int]status{}
	for _, a := range answers {
		for i, data := range a.Data {
			statuses[a.Ranks[i]], _ = decode[status](s, a.Ranks[i], data)
		}
	}
	return statuses
}

// findLate goes on from a context or timeout that ended the running call.
func (s *State) findLate() {
	if !s.reportKnownDelay() {
		s.pollPeers(forLate, askLate, s.stopped)
	}
}

// reportKnownDelay takes the finding of a rank that gave up on the same collective, if there is one.
// It is all there is to go by once ranks have exited.
func (s *State) reportKnownDelay() bool {
	w := s.firstDelay
	if w == nil || w.Entered != s.stopped.collective || len(s.stopped.messages) > 0 || slices.Contains(w.Delay.Late, s.Rank) {
		return false
	}
	s.reportDelay(&Delay{s.others(w.Delay.Late), w.Delay.Text})
	return true
}

func (s *State) reportDelay(d *Delay) {
	kind, text := s.cause.err, d.Text
	if errors.Is(kind, ErrTimeout) {
		kind, text = context.DeadlineExceeded, fmt.Sprintf("GOCCL_TIMEOUT (%v) passed, and %s", s.Timeout, text)
	}
	s.delay, s.cause.err, s.cause.origin = d, &hal.PeerError{Err: kind, Peers: d.Late, Text: text}, nil
	s.report()
}

// delayOf says which ranks have not entered a call, and what they are doing instead.
// A rank that is only silent may have entered, so it is named only if no other is to blame.
func (s *State) delayOf(p *Poll) *Delay {
	const shown = 4
	n, what := p.needs, p.needs.text
	if n.collective == 0 {
		what = "its side of " + what
	}
	doing, statuses := map[int]string{}, s.statuses(p.FromAll, p.FromEach)
	for rank, st := range statuses {
		if st.Holding == 0 || len(s.endsOf(rank, st)) > 0 {
			doing[rank] = st.String()
		}
	}
	for rank, f := range s.departed {
		if (progress{n.collective, n.messages[rank]}).awaits(progress{f.Entered, f.Messages[s.Rank]}) {
			doing[rank] = "has closed the communicator"
		}
	}
	late := s.others(slices.Concat(p.FromAll.Ranks, slices.Collect(maps.Keys(doing))))
	if len(late) == 0 {
		late = s.others(slices.Concat(p.FromAll.Silent, p.FromEach.Silent, s.deadRanks()))
		for _, rank := range late {
			doing[rank] = "does not answer, so it may be frozen or cut off"
		}
	}
	switch {
	case len(late) == 0 && p.TimedOut:
		return &Delay{Text: "the other ranks could not be asked whether they had entered " + what}
	case len(late) == 0:
		return &Delay{Text: "every rank had entered " + what}
	}
	var details []string
	var blamed []int
	for _, rank := range late {
		detail := fmt.Sprintf("rank %d %s", rank, doing[rank])
		var ends []int
		if world := statuses[rank].Awaits; len(world) > 0 {
			detail += ", waiting in the end for world " + call.Ranks(world)
			ends = s.others(s.fromWorld(world))
		}
		if blamed = append(blamed, ends...); len(ends) == 0 {
			blamed = append(blamed, rank)
		}
		if doing[rank] != "" && len(details) < shown {
			details = append(details, detail)
		}
	}
	verb := "had not entered"
	if statuses[late[0]].Holding > 0 {
		verb = "was holding back"
	}
	return &Delay{s.others(blamed), fmt.Sprintf("%s %s %s: %s", call.Ranks(late), verb, what, strings.Join(details, "; "))}
}

func (s *State) deadRanks() []int {
	if s.dead == nil {
		return nil
	}
	return s.dead.Peers
}

func (st status) String() string {
	since := st.For.Round(time.Millisecond)
	switch {
	case st.Call == "":
		return "has made no call on this communicator"
	case st.Elsewhere:
		return fmt.Sprintf("has been in %s on another communicator for %v", st.Call, since)
	case st.Depth > 0:
		return fmt.Sprintf("has been in %s for %v", st.Call, since)
	}
	return fmt.Sprintf("last called %s, %v ago", st.Call, since)
}
