// Package check proves schedules correct by running them on symbols instead of numbers.
//
// A block's value is the tree of folds that made it. Equal trees give equal bits for any type and any data, so one run
// covers them all. The run buffers nothing: a transfer happens only while both ends are in the round that lists it. Such
// a system is confluent, since a transfer that is possible stays possible, so one run also covers every timing.
package check

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// The ways in which a schedule can be wrong.
var (
	ErrMalformed = errors.New("malformed schedule")
	ErrDeadlock  = errors.New("deadlock")
	ErrTwice     = errors.New("contribution counted twice")
	ErrMissing   = errors.New("contribution missing")
	ErrMisplaced = errors.New("data in the wrong place")
	ErrOrder     = errors.New("wrong order of folding")
	ErrFinal     = errors.New("wrong Final flag")
)

// Fault is an error in what one rank computes: at a step of its plan, or, if Step is nil, in a block of its result.
type Fault struct {
	Rank  int
	Step  *schedule.Step
	Block int
	Err   error
}

func (f *Fault) Error() string {
	if f.Step == nil {
		return fmt.Sprintf("rank %d, block %d: %v", f.Rank, f.Block, f.Err)
	}
	return fmt.Sprintf("rank %d, at %+v: %v", f.Rank, *f.Step, f.Err)
}

func (f *Fault) Unwrap() error { return f.Err }

// Schedule proves the plans that l gives its ranks. For flat Ordered it also proves that they are exact.
func Schedule(l *schedule.Layout, c schedule.Choice, k hal.Kind, root int) error {
	plans := make([]schedule.Plan, l.Size())
	for rank := range plans {
		plans[rank] = l.Plan(c, k, rank, root)
	}
	if err := Plans(plans, k, root, c.Algo == schedule.Ordered && !c.TwoLevel); err != nil {
		return fmt.Errorf("%v by %v, %d ranks on %d hosts, root %d: %w", k, c, l.Size(), l.Hosts(), root, err)
	}
	return nil
}

// Plans proves that plans, one per rank, keep the rules of schedule.Plan and perform k: they cannot deadlock, every result
// holds each contribution exactly once, all ranks get the same bits, and Final marks exactly the folds that complete a block.
// If exact is set, every result must also be one fold of all inputs in rank order. ErrOrder means that nothing else is wrong.
func Plans(plans []schedule.Plan, k hal.Kind, root int, exact bool) error {
	m := &machine{kind: k, root: root, values: newValues(len(plans)), blocks: plans[0].Blocks, even: plans[0].Even}
	m.part = max(1, m.blocks/len(plans))
	for id, p := range plans {
		if err := m.wellFormed(id, p, plans); err != nil {
			return fmt.Errorf("%w: rank %d: %w", ErrMalformed, id, err)
		}
		r := &rank{id: id, rounds: p.Rounds, blocks: make([]content, p.Blocks+p.Scratch)}
		for b := range p.Blocks {
			if m.supplies(id, b) {
				r.blocks[b] = content{input(id), int32(b)}
			}
		}
		m.ranks = append(m.ranks, r)
	}
	if err := m.run(); err != nil {
		return err
	}
	return m.results(exact)
}

// supplies reports whether a rank has an input for a block.
func (m *machine) supplies(rank, block int) bool {
	return (m.kind != hal.Broadcast || rank == m.root) && (m.kind != hal.AllGather || rank == block/m.part)
}

// needs reports whether a block is part of a rank's output.
func (m *machine) needs(rank, block int) bool {
	return (m.kind != hal.Reduce || rank == m.root) && (m.kind != hal.ReduceScatter || rank == block/m.part)
}

// wellFormed checks the rules that concern one plan alone.
func (m *machine) wellFormed(id int, p schedule.Plan, all []schedule.Plan) error {
	want := m.blocks
	if schedule.Parts(m.kind, len(all)) > 1 {
		if want = len(all); m.even {
			want *= m.part
		}
	}
	if p.Blocks != want || want < 1 {
		return fmt.Errorf("%d blocks, not %d", p.Blocks, max(1, want))
	}
	if p.Even != m.even || p.Scratch != all[0].Scratch || p.Scratch < 0 || p.Scratch > 0 && !p.Even {
		return fmt.Errorf("%d scratch blocks, with Even %v", p.Scratch, p.Even)
	}
	size := p.Blocks + p.Scratch
	type use struct {
		round    int // from 1
		received bool
		fold     *schedule.Step
	}
	uses := make([]use, size)
	for i, round := range p.Rounds {
		for j, s := range round {
			local, folds := s.Action.Local(), s.Action == schedule.Reduce || s.Action == schedule.Fold
			switch {
			case s.Action < schedule.Send || s.Action > schedule.Fold, folds && !m.kind.Reduces(),
				local && !p.Even, local != round[0].Action.Local():
				return fmt.Errorf("round %d: %+v has no place in %v", i, s, m.kind)
			case !local && (s.Peer < 0 || s.Peer >= len(all) || s.Peer == id), s.From < 0 || s.From >= s.To || s.To > size,
				local && (s.To != s.From+1 || min(s.Left, s.Right) < 0 || int(max(s.Left, s.Right)) >= size):
				return fmt.Errorf("round %d: %+v is out of range", i, s)
			case s.Final && !folds:
				return fmt.Errorf("round %d: %+v folds nothing, so it cannot be final", i, s)
			}
			for b := s.From; b < s.To && !local; b++ {
				u := &uses[b]
				if u.round != i+1 {
					*u = use{round: i + 1, received: s.Action == schedule.Recv}
				} else if u.received || s.Action == schedule.Recv {
					return fmt.Errorf("round %d: block %d is overwritten while in use", i, b)
				}
				if s.Action == schedule.Reduce {
					if u.fold != nil && (u.fold.From != s.From || u.fold.To != s.To) {
						return fmt.Errorf("round %d: %+v and %+v overlap in part", i, *u.fold, s)
					}
					u.fold = &round[j]
				}
			}
		}
	}
	return nil
}

// results checks what the ranks hold at the end. Each fold has been checked for double counting already.
func (m *machine) results(exact bool) error {
	inputs := make([]value, len(m.ranks))
	for id := range inputs {
		inputs[id] = input(id)
	}
	var disorder error
	for b := range m.blocks {
		var first *rank
		for _, r := range m.ranks {
			if !m.needs(r.id, b) {
				continue
			}
			if err := m.result(r, b); err != nil {
				return &Fault{Rank: r.id, Block: b, Err: err}
			}
			if first == nil {
				first = r
			} else if disorder == nil && m.kind.Reduces() && r.blocks[b] != first.blocks[b] {
				disorder = &Fault{Rank: r.id, Block: b, Err: fmt.Errorf("%w: it differs from that of rank %d", ErrOrder, first.id)}
			}
		}
		if exact && disorder == nil && m.kind.Reduces() && len(inputs) > 1 && !slices.Equal(m.values.operands(first.blocks[b].value), inputs) {
			disorder = fmt.Errorf("%w: block %d is not one fold in rank order", ErrOrder, b)
		}
	}
	return disorder
}

// result checks one block of a rank's output.
func (m *machine) result(r *rank, block int) error {
	have, source, origin := r.blocks[block], block/m.part, block
	switch m.kind {
	case hal.Broadcast:
		source = m.root
	case hal.AllToAll:
		origin = r.id*m.part + block%m.part
	}
	switch {
	case have.value == undefined:
		return fmt.Errorf("%w: nothing arrives there", ErrMissing)
	case !m.kind.Reduces() && have != content{input(source), int32(origin)}:
		return fmt.Errorf("%w: it ends with rank %d's chunk %d, not rank %d's chunk %d", ErrMisplaced, have.value-1, have.origin, source, origin)
	case int(have.origin) != origin:
		return fmt.Errorf("%w: it ends with data of chunk %d, not of chunk %d", ErrMisplaced, have.origin, origin)
	case m.kind.Reduces() && m.values.count(have.value) != len(m.ranks):
		lacking := slices.IndexFunc(m.ranks, func(r *rank) bool { return !m.values.holds(have.value, r.id) })
		return fmt.Errorf("%w: it ends without that of rank %d", ErrMissing, lacking)
	}
	return nil
}
