package comm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// status is a rank's answer to "where are you?".
type status struct {
	progress        // what it has entered, as it concerns the asker
	Call     string // the call that it is in, or else its last
	Inside   bool
	Broken   bool
	For      time.Duration // since it entered or left that call
}

const (
	answerLimit = 500 * time.Millisecond // a rank that takes longer is taken to be frozen
	maxCallText = 700
)

func (c events) Status(asker int) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := status{progress: c.ledger.toward(asker), Broken: c.failure.cause != nil}
	if j := c.running; j != nil {
		s.Call, s.Inside, s.For = j.describe(), true, recorder.Now()-j.start
	} else if last, ok := c.recorder.Last(); ok {
		s.Call, s.For = call.Describe(new(last.Op())), recorder.Now()-last.End
		if last.State == recorder.Refused {
			s.Call = "a refused " + call.Name(last.Kind)
		} else if c.failure.call != "" {
			s.Call = c.failure.call
		}
	}
	s.Call = s.Call[:min(len(s.Call), maxCallText)]
	b, _ := json.Marshal(s) // numbers and text always encode
	return b
}

// ask returns the status of those ranks that answer in time. It releases the mutex meanwhile.
func (c *Comm) ask(ranks []int) map[int]status {
	c.mu.Unlock()
	defer c.mu.Lock()
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	statuses := map[int]status{}
	for rank, answer := range c.group.Ask(ctx, ranks) {
		var s status
		if json.Unmarshal(answer, &s) == nil {
			statuses[rank] = s
		}
	}
	return statuses
}

// needs returns what the running job needs of each rank that it involves.
func (c *Comm) needs(j *job) map[int]progress {
	needs := map[int]progress{}
	for i := range j.Ops[:j.Messages] {
		needs[j.Ops[i].Peer] = c.ledger.need(j, j.Ops[i].Peer)
	}
	for rank := 0; rank < c.at.Size && len(j.Ops) > j.Messages; rank++ {
		needs[rank] = c.ledger.need(j, rank)
	}
	delete(needs, c.at.Rank)
	return needs
}

// stragglers asks which ranks have not entered the running job, and words what they are doing instead.
func (c *Comm) stragglers(j *job) (late []int, text string) {
	const shown = 4
	what, needs, last := j.describe(), c.needs(j), j.last
	ranks := slices.Sorted(maps.Keys(needs))
	statuses := c.ask(ranks)

	var doing []string
	for _, rank := range ranks {
		s, answered := statuses[rank]
		f, left := c.ledger.departed[rank]
		if left && !answered {
			s.progress = progress{f.Entered, f.Messages[c.at.Rank]}
		}
		if !needs[rank].awaits(s.progress) || !answered && !left && c.vouchedFor(rank, last) {
			continue
		}
		if late = append(late, rank); len(late) <= shown {
			doing = append(doing, fmt.Sprintf("rank %d %s", rank, s.activity(answered, left)))
		}
	}
	if late == nil {
		return nil, "every rank had entered " + what
	}
	return late, fmt.Sprintf("%s had not entered %s: %s", call.Ranks(late), what, strings.Join(doing, "; "))
}

// vouchedFor reports whether a rank that gave up on the same collective saw rank enter it.
// That is all there is to go by once rank 0 has gone.
func (c *Comm) vouchedFor(rank int, collective uint64) bool {
	for _, f := range slices.AppendSeq([]*farewell{c.ledger.witness}, maps.Values(c.ledger.departed)) {
		if f != nil && f.Entered == collective && f.Late != nil {
			return !slices.Contains(f.Late, rank)
		}
	}
	return false
}

func (s *status) activity(answered, left bool) string {
	since := s.For.Round(time.Millisecond)
	switch {
	case left:
		return "has closed the communicator"
	case !answered:
		return "does not answer, so it may be frozen or cut off"
	case s.Call == "":
		return "has made no call on this communicator"
	case s.Inside:
		return fmt.Sprintf("has been in %s for %v", s.Call, since)
	}
	return fmt.Sprintf("last called %s, %v ago", s.Call, since)
}

// describeDelay adds to a context's error the ranks that j was waiting for.
func (c *Comm) describeDelay(cause error, j *job) error {
	late, text := c.stragglers(j)
	c.ledger.late = late
	kind := context.Canceled
	if errors.Is(cause, context.DeadlineExceeded) {
		kind = context.DeadlineExceeded
	}
	if errors.Is(cause, errTimeout) {
		text = fmt.Sprintf("GOCCL_TIMEOUT (%v) passed, and %s", c.settings.Timeout, text)
	}
	return &hal.PeerError{Err: kind, Peers: late, Text: text}
}

// findDeadlock breaks the communicator if this rank's messages wait for a rank that in turn waits for this one.
// Neither can enter another call before its present one ends, so that can never resolve.
func (c *Comm) findDeadlock(j *job) {
	began := j.recorded
	var peers []int
	for i := range j.Ops[:j.Messages] {
		if peer := j.Ops[i].Peer; peer != c.at.Rank && !slices.Contains(peers, peer) {
			peers = append(peers, peer)
			c.group.Watch(peer)
		}
	}
	if c.lowered != nil && c.checker == nil {
		return // a vendor's Send may finish before its Recv begins
	}
	statuses := c.ask(peers)
	if c.running != j || j.recorded != began {
		return
	}
	for _, peer := range peers {
		s, mine := statuses[peer], c.ledger.toward(peer)
		if s.Inside && !s.Broken && mine.awaits(s.progress) && s.awaits(mine) {
			text := fmt.Sprintf("rank %d is in %s and rank %d in %s, each waiting for the other; an exchange goes in one Batch",
				c.at.Rank, j.describe(), peer, s.Call)
			c.breakLocked(&hal.PeerError{Err: hal.ErrMismatch, Peers: []int{peer}, Text: text}, untold)
		}
	}
}
