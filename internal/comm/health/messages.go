package health

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// What ranks say to each other through the control plane, as JSON. These limits keep it within control.MaxPayload,
// and a status within control.MaxInfo.
const (
	maxListed   = 1024 // ranks
	maxText     = 4 << 10
	maxCallText = 300
)

// fault is why a rank gave up, and how far it had got.
type fault struct {
	Origin
	Peers              []int // the ranks to blame
	Own                bool  // the trouble is the sender's own
	Entered, Completed uint64
	Delay              *Delay `json:",omitempty"` // of the collective that it had entered
}

// Origin is a failure in terms that hold on every communicator of a job.
type Origin struct {
	Mismatch bool
	Culprits []int // world ranks
	Text     string
	Cycle    string `json:",omitempty"` // the probe that found a cycle of waits

	err error // on the rank where it happened, what calls return
}

// Delay names the ranks that had not entered a call.
type Delay struct {
	Late []int
	Text string
}

// finalCounts are what a rank had done when it closed its communicator.
type finalCounts struct {
	Entered, Completed uint64
	Messages           map[int]traffic `json:",omitempty"` // completed
	Partial            bool            `json:",omitempty"` // Messages did not fit
	Origin             *Origin         `json:",omitempty"`
}

type questionKind uint8

// A rank answers with its status, or with nothing, as follows.
const (
	askCall   questionKind = iota // always
	askLate                       // if it has not entered Need, or its batch holds that back
	askSound                      // if it has completed Need, or has no reason to abort
	tellProbe                     // never; it passes the probe on
	tellAbort                     // never; it accepts no more results, but those of collectives up to Need
)

type question struct {
	Kind  questionKind
	Need  progress
	Final bool   `json:",omitempty"` // the asker's time is up, so it must not share the answers of a poll that began before
	Probe *probe `json:",omitempty"`
	Dead  []int  `json:",omitempty"` // in tellAbort, the ranks whose loss is the reason
}

// status is what a rank is doing.
type status struct {
	Call      string        // the call that it is in, or else its last
	Elsewhere bool          // on another communicator
	Holding   int           // if the asker's message is in its batch, through how many batches that waits for a rank to enter
	Depth     int           // of the longest chain of blocked ranks that begins with it; 0 if it is not blocked
	Awaits    []int         `json:",omitempty"` // the world ranks at the ends of those chains, as far as it knows
	For       time.Duration // since it entered or left that call
}

type message interface {
	fault | finalCounts | question | status
}

func encode[M message](m M) []byte {
	data, _ := json.Marshal(m) // numbers and text always encode
	return data
}

// decode reads what a peer sent. If that is unreadable, it breaks the communicator.
func decode[M message](s *State, from int, data []byte) (m M, ok bool) {
	if err := json.Unmarshal(data, &m); err != nil {
		s.breakWith(peerCause(hal.ErrPeer, []int{from}, fmt.Sprintf("rank %d sent an unreadable message: %v", from, err), tellOwn))
		return m, false
	}
	return m, true
}

// FinalCounts returns what to tell the other ranks on leaving.
func (s *State) FinalCounts() []byte {
	f := finalCounts{Entered: s.counts.entered, Completed: s.counts.completed, Messages: map[int]traffic{}, Origin: s.origin}
	for peer, p := range s.counts.peers {
		f.Messages[peer] = p.completed
	}
	if data := encode(f); len(data) <= control.MaxPayload {
		return data
	}
	f.Messages, f.Partial = nil, true
	return encode(f)
}

func cutText(text string, limit int) string { return text[:min(len(text), limit)] }
func cutList(ranks []int) []int             { return ranks[:min(len(ranks), maxListed)] }

// others returns the ranks that are peers of this one, each once and in order.
func (s *State) others(ranks []int) []int {
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	return slices.DeleteFunc(ranks, func(rank int) bool { return rank == s.Rank || rank < 0 || rank >= s.Size })
}
