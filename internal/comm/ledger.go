package comm

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// ledger counts the calls that this rank has entered and completed. No call ends before its other ranks have
// entered it, so comparing two ranks' counts shows who is waiting for whom.
type ledger struct {
	entered, completed uint64         // collectives
	messages           map[int]*tally // by peer
	departed           map[int]*farewell
	witness            *farewell // of the first rank to tell this one whom it gave up on
	late               []int     // the ranks that this one gave up on
}

type tally struct{ entered, completed traffic }

// traffic counts the messages with one peer.
type traffic struct {
	Sent     uint64 `json:"s,omitempty"`
	Received uint64 `json:"r,omitempty"`
}

// progress is how far one rank is, as it concerns one other.
type progress struct {
	Collectives uint64
	traffic
}

// awaits reports whether a rank at p has entered something that a peer at q has not.
func (p progress) awaits(q progress) bool {
	return p.Collectives > q.Collectives || p.Sent > q.Received || p.Received > q.Sent
}

// toward returns what this rank has entered, as it concerns peer.
func (l *ledger) toward(peer int) progress {
	p := progress{Collectives: l.entered}
	if t := l.messages[peer]; t != nil {
		p.traffic = t.entered
	}
	return p
}

// need returns what of j concerns peer, in the terms of progress. j is the running job.
func (l *ledger) need(j *job, peer int) progress {
	var p progress
	if len(j.Ops) > j.Messages {
		p.Collectives = j.last
	}
	if t := l.messages[peer]; t != nil {
		if t.entered.Sent > t.completed.Sent {
			p.Sent = t.entered.Sent
		}
		if t.entered.Received > t.completed.Received {
			p.Received = t.entered.Received
		}
	}
	return p
}

// enter counts and records j. Other ranks are not shown a collective that was not begun.
func (l *ledger) enter(j *job, r *recorder.Recorder, begun bool) {
	for i := range j.Ops[:j.Messages] {
		op := &j.Ops[i]
		t := l.messages[op.Peer]
		if t == nil {
			t = new(tally)
			l.messages[op.Peer] = t
		}
		count := &t.entered.Sent
		if op.Kind == hal.Recv {
			count = &t.entered.Received
		}
		*count++
		r.Begin(op, *count, j.start)
	}
	for i := j.Messages; i < len(j.Ops); i++ {
		r.Begin(&j.Ops[i], j.last-uint64(len(j.Ops)-1-i), j.start)
		if begun {
			l.entered = j.last
		}
	}
}

func (l *ledger) complete(j *job) {
	l.completed = l.entered
	for i := range j.Ops[:j.Messages] {
		t := l.messages[j.Ops[i].Peer]
		t.completed = t.entered
	}
}

// farewell is what a rank had done when it closed its communicator, or when it failed.
type farewell struct {
	Entered, Completed uint64
	Messages           map[int]traffic `json:",omitempty"` // completed
	Late               []int           `json:",omitempty"`
	Partial            bool            `json:",omitempty"` // Messages and Late did not fit
}

const maxFarewell = 64 << 10

func (l *ledger) farewell(withMessages bool) []byte {
	f := farewell{Entered: l.entered, Completed: l.completed, Messages: map[int]traffic{}, Late: l.late}
	for peer, t := range l.messages {
		if withMessages {
			f.Messages[peer] = t.completed
		}
	}
	b, _ := json.Marshal(f) // numbers always encode
	if len(b) > maxFarewell {
		b, _ = json.Marshal(farewell{Entered: l.entered, Completed: l.completed, Partial: true})
	}
	return b
}

// readFarewell takes an unreadable message to say that nothing was done.
func readFarewell(message []byte) *farewell {
	if f := new(farewell); json.Unmarshal(message, f) == nil {
		return f
	}
	return new(farewell)
}

func (c events) Left(rank int, message []byte) {
	f := readFarewell(message)
	if mine, ok := f.Messages[c.at.Rank]; ok {
		f.Messages = map[int]traffic{c.at.Rank: mine}
	} else {
		f.Messages = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.departed[rank] = f
	if c.running != nil {
		c.checkDepartures()
	}
}

// checkDepartures breaks the communicator if the running job needs a rank that left without doing its part.
func (c *Comm) checkDepartures() {
	var gone []int
	for rank, f := range c.ledger.departed {
		need := c.ledger.need(c.running, rank)
		if f.Partial {
			need.traffic = traffic{}
		}
		if need.awaits(progress{f.Completed, f.Messages[c.at.Rank]}) {
			gone = append(gone, rank)
		}
	}
	if gone != nil {
		slices.Sort(gone)
		text := fmt.Sprintf("%s closed the communicator without completing %s", call.Ranks(gone), c.running.describe())
		c.breakLocked(&hal.PeerError{Err: hal.ErrPeer, Peers: gone, Text: text}, untold)
	}
}

// first returns the number of the job's first collective.
func (j *job) first() uint64 { return j.last + 1 - uint64(len(j.Ops)-j.Messages) }

// describe words the job, as in "Barrier (collective 3)".
func (j *job) describe() string {
	if len(j.Ops) == j.Messages {
		return call.DescribeAll(j.Ops)
	}
	return fmt.Sprintf("%s (collective %d)", call.DescribeAll(j.Ops), j.last)
}
