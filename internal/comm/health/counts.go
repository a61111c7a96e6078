package health

import (
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// counts are the calls that this rank has entered and completed. No call ends before its other ranks have
// entered it, so comparing two ranks' counts shows who is waiting for whom.
type counts struct {
	entered, completed uint64 // collectives
	peers              map[int]*peerCounts
}

type peerCounts struct{ entered, completed traffic }

// traffic counts the messages with one peer.
type traffic struct {
	Sent     uint64 `json:"s,omitempty"`
	Received uint64 `json:"r,omitempty"`
}

// progress is how far one rank is, as it concerns one other.
type progress struct {
	Collectives uint64 `json:"c,omitempty"`
	traffic
}

// awaits reports whether a rank at p has entered something that a peer at q has not.
func (p progress) awaits(q progress) bool {
	return p.Collectives > q.Collectives || p.Sent > q.Received || p.Received > q.Sent
}

func (n *counts) with(peer int) peerCounts {
	if p := n.peers[peer]; p != nil {
		return *p
	}
	return peerCounts{}
}

// enter counts and records c. Other ranks are not shown a collective that was not begun, or that waits
// behind messages.
func (n *counts) enter(c *Call, r *recorder.Recorder, begun bool) {
	for i := range c.Ops[:c.Messages] {
		op := &c.Ops[i]
		p := n.peers[op.Peer]
		if p == nil {
			if p = new(peerCounts); n.peers == nil {
				n.peers = map[int]*peerCounts{}
			}
			n.peers[op.Peer] = p
		}
		count := &p.entered.Sent
		if op.Kind == hal.Recv {
			count = &p.entered.Received
		}
		*count++
		r.Begin(op, *count, c.Start)
	}
	for i := c.Messages; i < len(c.Ops); i++ {
		r.Begin(&c.Ops[i], c.Last-uint64(len(c.Ops)-1-i), c.Start)
		if begun && c.Messages == 0 {
			n.entered = c.Last
		}
	}
}

func (n *counts) complete(c *Call) {
	n.completed = n.entered
	for i := range c.Ops[:c.Messages] {
		p := n.peers[c.Ops[i].Peer]
		p.completed = p.entered
	}
}

// needs is what a call needs of other ranks. It outlasts the call.
type needs struct {
	text       string          // such as "Barrier (collective 3)"
	collective uint64          // all must have entered this one; 0 if the call has entered none
	messages   map[int]traffic // each of these peers must have matched so many
}

// needsOf returns the needs of the running call c, or nil if that only opens the communicator.
func (s *State) needsOf(c *Call) *needs {
	if c == nil || len(c.Ops) == 0 {
		return nil
	}
	n := &needs{text: c.describe(), messages: map[int]traffic{}}
	if c.hasCollectives() && s.counts.entered == c.Last { // not while they wait behind its messages
		n.collective = c.Last
	}
	for i := range c.Ops[:c.Messages] {
		if peer := c.Ops[i].Peer; peer != s.Rank {
			n.messages[peer] = s.counts.outstanding(peer)
		}
	}
	return n
}

// outstanding returns the counts with peer in each direction that has a message in progress.
func (n *counts) outstanding(peer int) (t traffic) {
	p := n.with(peer)
	if p.entered.Sent > p.completed.Sent {
		t.Sent = p.entered.Sent
	}
	if p.entered.Received > p.completed.Received {
		t.Received = p.entered.Received
	}
	return t
}

func (c *Call) describe() string {
	text := call.DescribeAll(c.Ops)
	if c.Label != "" {
		text += fmt.Sprintf(" labelled %.100q", c.Label)
	}
	if c.OnHost && len(c.Ops) > 0 && c.Ops[0].Peer >= 0 {
		text += " on the host"
	}
	if c.hasCollectives() {
		text += fmt.Sprintf(" (collective %d)", c.Last)
	}
	if c.Elsewhere > 0 {
		text += fmt.Sprintf(" after %d collectives on other queues", c.Elsewhere)
	}
	if c.ElsewhereFailed {
		text += " (a communicator on another queue has failed, and needs Shrink before the others are used)"
	}
	return text
}

// Entered returns how many sends to peer, or receives from it, have been entered.
func (s *State) Entered(kind hal.Kind, peer int) uint64 {
	if kind == hal.Send {
		return s.counts.with(peer).entered.Sent
	}
	return s.counts.with(peer).entered.Received
}

// checkDepartures breaks the communicator if the running call needs a rank that left without doing its part.
func (s *State) checkDepartures() {
	c := s.running
	var gone []int
	for rank, f := range s.departed {
		var need progress
		if c.hasCollectives() {
			need.Collectives = c.Last
		}
		if !f.Partial {
			need.traffic = s.counts.outstanding(rank)
		}
		if need.awaits(progress{f.Completed, f.Messages[s.Rank]}) {
			gone = append(gone, rank)
		}
	}
	if gone == nil {
		return
	}
	slices.Sort(gone)
	text := fmt.Sprintf("%s closed the communicator without completing %s", call.Ranks(gone), c.describe())
	for _, rank := range gone {
		if o := s.departed[rank].Origin; o != nil {
			s.breakWith(s.causeFrom(o, text+", after a failure on another: "+o.Text))
			return
		}
	}
	s.breakWith(peerCause(hal.ErrPeer, gone, text, tellOwn))
}
