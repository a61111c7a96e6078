package msccl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/check"
)

// planner gives one rank's values their blocks. A result goes straight to its block of the vector if the input there
// has been read for the last time, and all else goes to scratch blocks. So the plan suits either placement.
type planner struct {
	*flow
	rank    int
	plan    schedule.Plan
	origins [][]*step // of the plan's steps
	free    []int     // scratch blocks
	results []*value  // by block of the vector: those that need writing
}

// prove makes the plans, and has package check prove them.
func (f *flow) prove() (*schedule.File, error) {
	file := &schedule.File{Kind: f.kind, Root: f.root(), MinBytes: f.minBytes, MaxBytes: f.maxBytes}
	planners := make([]*planner, len(f.gpus))
	for rank := range planners {
		planners[rank] = &planner{flow: f, rank: rank, plan: schedule.Plan{Blocks: f.chunks, Even: true}}
		if f.kind != hal.Reduce || rank == file.Root {
			if err := planners[rank].markResults(); err != nil {
				return nil, err
			}
		}
	}

	// Both ends of a message list it in the same tick and order, so the plans need no buffering.
	slices.SortStableFunc(f.values, func(a, b *value) int { return a.tick - b.tick })
	events, scratchBlocks := make([][]*value, len(planners)), 0
	for _, v := range f.values {
		if events[v.rank] = append(events[v.rank], v); v.sender != nil {
			events[v.left.rank] = append(events[v.left.rank], v)
		}
	}
	for rank, p := range planners {
		p.run(events[rank])
		scratchBlocks = max(scratchBlocks, p.plan.Scratch)
	}
	for _, p := range planners {
		p.plan.Scratch = scratchBlocks
		file.Plans = append(file.Plans, p.plan)
	}

	err := check.Plans(file.Plans, f.kind, file.Root, false)
	if fault, ok := errors.AsType[*check.Fault](err); ok {
		err = fmt.Errorf("%s: %w", planners[fault.Rank].locate(fault), fault.Err)
	}
	if errors.Is(err, check.ErrOrder) {
		file.Disorder, err = err, nil
	}
	return file, err
}

func (p *planner) markResults() error {
	p.results = make([]*value, p.chunks)
	first, length := p.extent(p.rank, output)
	for b := first; b < first+length; b++ {
		c := p.cells[p.rank][b]
		v := c.value
		switch {
		case v == nil:
			return fmt.Errorf("%s: %w", p.outputName(p.rank, b), check.ErrMissing)
		case v.input != nil && v.input == p.inputs[p.rank][b]: // the block has it from the start
			continue
		case v.left == nil || v.result >= 0: // another block's data, which may not stay there
			v = p.add(&value{left: v, tick: (v.tick + 1) &^ 1}, c.writer)
		}
		v.result, p.results[b] = b, v
	}
	return nil
}

// run makes a round of each tick. events are the values that the rank makes or sends.
func (p *planner) run(events []*value) {
	for len(events) > 0 {
		n := 1
		for n < len(events) && events[n].tick == events[0].tick {
			n++
		}
		p.beginRound()
		for _, v := range events[:n] {
			p.addEvent(v)
		}
		for _, v := range events[:n] { // a round's transfers run together, so only now are their blocks free
			if v.rank != p.rank {
				p.endRead(v.left)
			} else if v.sender != nil && v.reads == 0 {
				p.release(v)
			}
		}
		events = events[n:]
	}
	begun := false
	for b, v := range p.results {
		if v != nil && v.block != b {
			if !begun {
				p.beginRound()
			}
			begun = true
			p.addStep(schedule.Step{Action: schedule.Copy, From: b, Left: int32(v.block)}, p.cells[p.rank][b].writer)
		}
	}
}

func (p *planner) addEvent(v *value) {
	switch {
	case v.rank != p.rank:
		p.addStep(schedule.Step{Action: schedule.Send, Peer: v.rank, From: v.left.block}, v.sender)
	case v.sender != nil:
		p.addStep(schedule.Step{Action: schedule.Recv, Peer: v.left.rank, From: p.allocate(v)}, v.step)
	default:
		s := schedule.Step{Action: schedule.Copy, Left: int32(v.left.block)}
		if p.endRead(v.left); v.right != nil {
			s.Action, s.Right, s.Final = schedule.Fold, int32(v.right.block), v.folded == len(p.gpus)
			p.endRead(v.right)
		}
		s.From = p.allocate(v)
		if p.addStep(s, v.step); v.reads == 0 {
			p.release(v)
		}
	}
}

func (p *planner) beginRound() {
	p.plan.Rounds, p.origins = append(p.plan.Rounds, nil), append(p.origins, nil)
}

func (p *planner) addStep(s schedule.Step, origin *step) {
	s.To = s.From + 1
	last := len(p.origins) - 1
	p.plan.Rounds[last], p.origins[last] = append(p.plan.Rounds[last], s), append(p.origins[last], origin)
}

func (p *planner) allocate(v *value) int {
	switch inputs, last := p.inputs[p.rank], len(p.free)-1; {
	case v.result >= 0 && (inputs[v.result] == nil || inputs[v.result].reads == 0):
		v.block = v.result
	case last >= 0:
		v.block, p.free = p.free[last], p.free[:last]
	default:
		v.block = p.plan.Blocks + p.plan.Scratch
		p.plan.Scratch++
	}
	return v.block
}

func (p *planner) endRead(v *value) {
	if v.reads--; v.reads == 0 {
		p.release(v)
	}
}

func (p *planner) release(v *value) {
	if v.block >= p.plan.Blocks && v.result < 0 {
		p.free = append(p.free, v.block)
	}
}

// locate words the place of a fault in the file's terms.
func (p *planner) locate(fault *check.Fault) string {
	for i, round := range p.plan.Rounds {
		for j := range round {
			if &round[j] == fault.Step {
				return p.origins[i][j].String()
			}
		}
	}
	return p.outputName(p.rank, fault.Block)
}
