package schedule

import (
	"cmp"
	"slices"
)

// Timeline is a Plan before its idle time is dropped. Both ends of a transfer have it in the same tick, which is why
// timelines on disjoint blocks can be overlaid freely, and why no schedule deadlocks.
type Timeline struct {
	Blocks int
	Ticks  int     // the same on all ranks
	Steps  []Timed // in list order within a tick; the ticks themselves in any order
}

// Timed is a step and the tick in which it runs.
type Timed struct {
	Step
	Tick int
}

func (t *Timeline) add(tick int, s Step) { t.Steps = append(t.Steps, Timed{s, tick}) }

// overlay adds u's steps, later by delay ticks and higher by shift blocks.
func (t *Timeline) overlay(u Timeline, delay, shift int) {
	t.Ticks = max(t.Ticks, delay+u.Ticks)
	t.Steps = slices.Grow(t.Steps, len(u.Steps))
	for _, s := range u.Steps {
		s.From += shift
		s.To += shift
		t.add(s.Tick+delay, s.Step)
	}
}

// then returns t followed by u. It uses t up.
func (t Timeline) then(u Timeline) Timeline {
	t.overlay(u, t.Ticks, 0)
	return t
}

// reversed runs t backwards: where t folds a block toward one rank, the result spreads it from that rank.
func (t Timeline) reversed() Timeline {
	r := Timeline{Ticks: t.Ticks, Steps: make([]Timed, 0, len(t.Steps))}
	for _, s := range t.Steps {
		action := Send
		if s.Action == Send {
			action = Recv
		}
		r.add(t.Ticks-1-s.Tick, Step{Action: action, Peer: s.Peer, From: s.From, To: s.To})
	}
	return r
}

// sparing drops from rank's timeline the transfers to a broadcast's root, which has everything already. It uses t up.
func (t Timeline) sparing(root, rank int) Timeline {
	t.Steps = slices.DeleteFunc(t.Steps, func(s Timed) bool {
		if s.Action == Send {
			return s.Peer == root
		}
		return rank == root
	})
	return t
}

// pipelined runs t on each of several chunks, each one tick behind the last.
func (t Timeline) pipelined(chunks int) Timeline {
	p := Timeline{Blocks: chunks * t.Blocks, Steps: make([]Timed, 0, chunks*len(t.Steps))}
	for c := range chunks {
		p.overlay(t, c, c*t.Blocks)
	}
	return p
}

// plan makes a round of each tick that has steps. It uses t up.
func (t Timeline) plan() Plan {
	slices.SortStableFunc(t.Steps, func(a, b Timed) int { return cmp.Compare(a.Tick, b.Tick) })
	p := Plan{Blocks: t.Blocks}
	steps := make([]Step, len(t.Steps))
	start := 0
	for i, s := range t.Steps {
		steps[i] = s.Step
		if end := i + 1; end == len(steps) || t.Steps[end].Tick != s.Tick {
			p.Rounds = append(p.Rounds, steps[start:end:end])
			start = end
		}
	}
	return p
}

// A group is two or more ranks that run an algorithm, as one of them sees it. Members count from 0.
type group struct {
	size, me int
	rank     func(member int) int
	width    int // the number of blocks

	// block gives the block that a reduce-scatter leaves with a member, or -1 for none. If nil, member i gets block i.
	block func(member int) int
}

// A span is the members [lo, hi).
type span struct{ lo, hi int }

func (s span) len() int            { return s.hi - s.lo }
func (s span) has(member int) bool { return s.lo <= member && member < s.hi }

func only(member int) span { return span{member, member + 1} }

// send and fold are the two ends of a transfer of the blocks that belong to owners.
func (g group) send(t *Timeline, tick, to int, owners span) {
	g.each(t, tick, Step{Action: Send, Peer: g.rank(to)}, owners)
}

func (g group) fold(t *Timeline, tick, from int, owners span, final bool) {
	g.each(t, tick, Step{Action: Reduce, Peer: g.rank(from), Final: final}, owners)
}

// sendAll and foldAll are the two ends of a transfer of every block.
func (g group) sendAll(t *Timeline, tick, to int) {
	t.add(tick, Step{Action: Send, Peer: g.rank(to), To: g.width})
}

func (g group) foldAll(t *Timeline, tick, from int, final bool) {
	t.add(tick, Step{Action: Reduce, Peer: g.rank(from), To: g.width, Final: final})
}

// each adds s once for every run of adjacent blocks that belong to owners.
func (g group) each(t *Timeline, tick int, s Step, owners span) {
	if g.block == nil {
		s.From, s.To = owners.lo, owners.hi
	} else {
		for member := owners.lo; member < owners.hi; member++ {
			b := g.block(member)
			if b < 0 {
				continue
			}
			if b != s.To {
				if s.From < s.To {
					t.add(tick, s)
				}
				s.From = b
			}
			s.To = b + 1
		}
	}
	if s.From < s.To {
		t.add(tick, s)
	}
}
