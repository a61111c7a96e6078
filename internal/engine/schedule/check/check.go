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
	ErrMalformed = errors.New("malformed plan")
	ErrDeadlock  = errors.New("deadlock")
	ErrTwice     = errors.New("contribution counted twice")
	ErrMissing   = errors.New("contribution missing")
	ErrOrder     = errors.New("wrong order of folding")
	ErrFinal     = errors.New("wrong Final flag")
)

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
// If exact is set, every result must also be one fold of all inputs in rank order.
func Plans(plans []schedule.Plan, k hal.Kind, root int, exact bool) error {
	m := &machine{kind: k, root: root, values: newValues(len(plans))}
	for id, p := range plans {
		if err := m.wellFormed(id, p, plans); err != nil {
			return fmt.Errorf("%w: rank %d: %w", ErrMalformed, id, err)
		}
		r := &rank{id: id, rounds: p.Rounds, blocks: make([]value, p.Blocks)}
		for b := range r.blocks {
			if m.supplies(id, b) {
				r.blocks[b] = input(id)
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
	return m.kind.Reduces() || m.kind == hal.Broadcast && rank == m.root || m.kind == hal.AllGather && rank == block
}

// needs reports whether a block is part of a rank's output.
func (m *machine) needs(rank, block int) bool {
	return (m.kind != hal.Reduce || rank == m.root) && (m.kind != hal.ReduceScatter || rank == block)
}

// wellFormed checks the rules that concern one plan alone.
func (m *machine) wellFormed(id int, p schedule.Plan, all []schedule.Plan) error {
	want := all[0].Blocks
	if m.kind == hal.AllGather || m.kind == hal.ReduceScatter {
		want = len(all)
	}
	if p.Blocks != want || want < 1 {
		return fmt.Errorf("%d blocks, not %d", p.Blocks, max(1, want))
	}
	type use struct {
		round    int // from 1
		received bool
		fold     *schedule.Step
	}
	uses := make([]use, p.Blocks)
	for i, round := range p.Rounds {
		for j, s := range round {
			switch {
			case s.Action < schedule.Send || s.Action > schedule.Reduce, s.Action == schedule.Reduce && !m.kind.Reduces():
				return fmt.Errorf("round %d: %+v has no place in %v", i, s, m.kind)
			case s.Peer < 0 || s.Peer >= len(all) || s.Peer == id, s.From < 0 || s.From >= s.To || s.To > p.Blocks:
				return fmt.Errorf("round %d: %+v is out of range", i, s)
			case s.Final && s.Action != schedule.Reduce:
				return fmt.Errorf("round %d: %+v folds nothing, so it cannot be final", i, s)
			}
			for b := s.From; b < s.To; b++ {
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
	for b := range m.ranks[0].blocks {
		var first *rank
		for _, r := range m.ranks {
			if !m.needs(r.id, b) {
				continue
			}
			v := r.blocks[b]
			// Without folds, a block's only source is the rank that supplies it.
			if have := m.values.count(v); have == 0 || m.kind.Reduces() && have != len(m.ranks) {
				return fmt.Errorf("%w: block %d of rank %d lacks rank %d", ErrMissing, b, r.id, m.lacking(v, b))
			}
			if first == nil {
				first = r
			} else if v != first.blocks[b] {
				return fmt.Errorf("%w: ranks %d and %d fold block %d differently", ErrOrder, first.id, r.id, b)
			}
		}
		if exact && m.kind.Reduces() && len(inputs) > 1 && !slices.Equal(m.values.operands(first.blocks[b]), inputs) {
			return fmt.Errorf("%w: block %d is not one fold in rank order", ErrOrder, b)
		}
	}
	return nil
}

func (m *machine) lacking(v value, block int) int {
	return slices.IndexFunc(m.ranks, func(r *rank) bool { return m.supplies(r.id, block) && !m.values.holds(v, r.id) })
}
