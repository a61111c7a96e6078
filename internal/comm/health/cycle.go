package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
)

// Cycles of waits are found by edge chasing, after Chandy, Misra and Haas. A rank whose call has waited for a second
// chooses one blocked rank that it waits for, and sends it a probe. That rank checks that the wait still holds, and
// passes the probe along its own edge, on whichever communicator it is waiting. A probe that comes back to the call
// that sent it has proved that none of those calls can end.

// edge is a blocked rank that the running call waits for.
type edge struct {
	peer int
	need progress
	status
}

type probe struct {
	Sender int    // its world rank
	Call   string // identifies the sender's call in the whole job
	Length int
	Waits  []string // the first few

	Held                int  // how many of the waits are for a peer's batch; a true cycle has others too
	Collective, Crosses bool // some wait is in a collective, or leads to another communicator
}

const shownWaits = 8

// priority orders ranks as if at random. A probe stops at a rank that outranks its sender, so those of a cycle of
// n ranks take about n log n hops in all.
func priority(worldRank int) uint32 { return uint32(worldRank) * 2654435761 }

func (s *State) callID() string { return fmt.Sprint(s.ID, "/", s.Rank, "/", s.serial) }

// maxHolding bounds a chain of batches, so that two which have only held each other since soon stop saying so.
const maxHolding = 8

// holding returns status.Holding for a peer that needs this much.
func (s *State) holding(peer int, need progress) int {
	if !s.StrictBatches || s.running == nil || s.running.Messages < 2 ||
		need.Collectives > 0 || !need.awaits(progress{traffic: s.counts.with(peer).completed}) {
		return 0
	}
	return s.current().holding
}

// chooseEdge takes the answers of the ranks that the running call waits for, and sends a probe. It prefers a rank that
// has not entered to one that holds the call back, and then the longer chain, as those through a cycle keep growing.
func (s *State) chooseEdge(p *Poll) {
	w := &s.wait
	w.edge, w.holding, w.awaits = nil, 0, nil
	consider := func(e edge) {
		w.awaits = append(w.awaits, s.endsOf(e.peer, e.status)...)
		if e.Depth > 0 && (w.edge == nil || cmp.Or(e.Holding-w.edge.Holding, w.edge.Depth-e.Depth, e.peer-w.edge.peer) < 0) {
			w.edge = &e
		}
	}
	for peer, st := range s.statuses(p.FromEach) {
		consider(edge{peer, progress{traffic: p.needs.messages[peer]}, st})
		if st.Holding < maxHolding && (w.holding == 0 || st.Holding < w.holding) {
			w.holding = st.Holding + 1
		}
	}
	for peer, st := range s.statuses(p.FromAll) {
		consider(edge{peer, progress{Collectives: p.needs.collective}, st})
	}
	slices.Sort(w.awaits)
	w.awaits = slices.Compact(w.awaits)
	if w.awaits = w.awaits[:min(len(w.awaits), shownWaits)]; w.edge != nil {
		s.sendProbe(probe{Sender: s.WorldRank(s.Rank), Call: s.callID()})
	}
}

// endsOf returns the world ranks that this one waits for in the end, when it waits for peer.
func (s *State) endsOf(peer int, st status) []int {
	ends := slices.DeleteFunc(slices.Clone(st.Awaits), func(rank int) bool { return rank == s.WorldRank(s.Rank) })
	if len(ends) == 0 && st.Holding == 0 {
		return []int{s.WorldRank(peer)}
	}
	return ends
}

func (s *State) sendProbe(p probe) {
	e := s.wait.edge
	if p.Length++; p.Length <= shownWaits {
		rank := "rank"
		if s.Derived {
			rank = "world rank"
		}
		p.Waits = append(p.Waits, fmt.Sprintf("%s %d is in %s and waits for %[1]s %[4]d",
			rank, s.WorldRank(s.Rank), cutText(s.running.describe(), maxCallText), s.WorldRank(e.peer)))
	}
	p.Collective = p.Collective || e.need.Collectives > 0
	s.noteProbe(p.Call)
	s.poll(&Poll{Each: map[int][]byte{e.peer: encode(question{Kind: tellProbe, Need: e.need, Probe: &p})}})
}

// noteProbe remembers a probe, so that if it finds a cycle, every communicator on the way breaks for that reason.
func (s *State) noteProbe(id string) {
	const remembered = 32
	if w := s.current(); !slices.Contains(w.probes, id) {
		w.probes = append(w.probes[max(0, len(w.probes)-remembered):], id)
	}
}

// receiveProbe takes a probe whose last wait holds. busy is where this rank waits in turn.
func (s *State) receiveProbe(p probe, busy *State, held bool) {
	if busy == nil || busy.phase != usable || !busy.Synchronous || busy.current().edge == nil ||
		held && busy.wait.edge.need.Collectives > 0 {
		return
	}
	if p.Crosses = p.Crosses || busy != s; held {
		p.Held++
	}
	s.noteProbe(p.Call)
	switch me := s.WorldRank(s.Rank); {
	case p.Call == busy.callID() && p.Held < p.Length:
		peer, text := busy.wait.edge.peer, p.describe()
		c := peerCause(hal.ErrMismatch, []int{peer}, text, tellOwn)
		c.origin = busy.originOf([]int{busy.Rank, peer}, text)
		c.origin.Mismatch, c.origin.Cycle = true, p.Call
		busy.breakWith(c)
	case priority(p.Sender) < priority(me) && p.Length < s.WorldSize:
		busy.sendProbe(p)
	}
}

func (p *probe) describe() string {
	text := fmt.Sprintf("%d ranks are each waiting for the next: ", p.Length)
	if p.Length == 2 {
		text = "two ranks are each waiting for the other: "
	}
	if text += strings.Join(p.Waits, "; "); p.Length > len(p.Waits) {
		text += fmt.Sprintf("; and so on through %d more", p.Length-len(p.Waits))
	}
	switch {
	case p.Held > 0:
		return text + ". No message of a Batch moves until every peer has entered its side of all of them, as on NCCL and HCCL, " +
			"so put the peers' sides in one Batch too"
	case p.Crosses:
		return text + ". All ranks must take their communicators in the same order"
	case p.Collective:
		return text + ". All ranks must put their messages and collectives in the same order"
	}
	return text + ". An exchange goes in one Batch"
}
