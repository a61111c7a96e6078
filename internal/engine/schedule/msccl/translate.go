package msccl

import (
	"maps"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// translator turns one rank's plan into thread blocks: on each channel one for each peer and direction, and one for local steps.
// A step waits for exactly those that used its chunks before, and no transfer waits for another of its round.
type translator struct {
	*program
	*gpu
	memory  memory
	history []accesses
	lanes   map[lane]*threadBlock
	counts  map[lane]int            // steps so far, on all channels
	awaited map[[2]*threadBlock]int // how many steps of the second the first has waited for

	work   buffer // holds the vector: the output where that is all of it, and otherwise the start of scratch
	inWork []bool // by chunk: it is no longer read from the input
	spare  int    // the first scratch chunk that this round has not used
}

type lane struct{ send, recv, channel int }

func newTranslator(p *program, rank, root int) *translator {
	g := &gpu{rank: rank}
	_, g.lengths[input] = p.extent(rank, input)
	_, g.lengths[output] = p.extent(rank, output)
	p.gpus[rank] = g
	t := &translator{
		program: p, gpu: g, memory: p.memory(rank, true), work: output, inWork: make([]bool, p.chunks),
		lanes: map[lane]*threadBlock{}, counts: map[lane]int{}, awaited: map[[2]*threadBlock]int{},
	}
	if p.kind == hal.ReduceScatter || p.kind == hal.Reduce && rank != root {
		t.work = scratch
	}
	return t
}

func (t *translator) run(plan schedule.Plan) *gpu {
	for _, round := range plan.Rounds {
		var pieces []schedule.Step
		for _, s := range round {
			for to := s.To; s.From < to; s.From = s.To {
				s.To = min(to, s.From+vendorCount)
				pieces = append(pieces, s)
			}
		}
		t.round(pieces)
	}
	if t.kind == hal.ReduceScatter {
		t.local(opCopy, t.source(t.rank), place{output, 0}, 1)
	} else if t.work == output {
		t.settle(0, t.chunks)
	}
	return t.gpu
}

func (t *translator) round(steps []schedule.Step) {
	if t.spare = 0; t.work == scratch {
		t.spare = t.chunks
	}
	sent, folds, scattered := make([]bool, t.chunks), map[int][]contribution{}, false
	for _, s := range steps {
		if s.Action != schedule.Recv {
			scattered = scattered || slices.Contains(t.inWork[s.From:s.To], !t.inWork[s.From])
		}
		switch s.Action {
		case schedule.Send:
			mark(sent[s.From:s.To])
		case schedule.Reduce:
			folds[s.From] = append(folds[s.From], contribution{peer: s.Peer, count: s.To - s.From})
		}
	}
	for _, s := range steps {
		if scattered && s.Action != schedule.Recv { // a step reads from one buffer
			t.settle(s.From, s.To)
		}
	}
	for _, s := range steps {
		count, home, group := s.To-s.From, place{t.work, s.From}, folds[s.From]
		switch {
		case s.Action == schedule.Send:
			t.add(lane{send: s.Peer, recv: -1}, &step{operation: opSend, src: t.source(s.From), count: count})
			continue
		case s.Action == schedule.Recv:
			t.add(lane{send: -1, recv: s.Peer}, &step{operation: opRecv, dst: home, count: count})
		case len(group) == 1 && !slices.Contains(sent[s.From:s.To], true):
			t.add(lane{send: -1, recv: s.Peer}, &step{operation: opRecvReduce, src: t.source(s.From), dst: home, count: count})
			delete(folds, s.From)
		default:
			c := &group[slices.IndexFunc(group, func(c contribution) bool { return c.peer == s.Peer })]
			c.place, t.spare = place{scratch, t.spare}, t.spare+count
			t.add(lane{send: -1, recv: s.Peer}, &step{operation: opRecv, dst: c.place, count: count})
			continue
		}
		mark(t.inWork[s.From:s.To])
	}
	for _, from := range slices.Sorted(maps.Keys(folds)) {
		t.fold(from, folds[from])
	}
}

// A contribution waits in scratch for the end of its round.
type contribution struct {
	peer, count int
	place       place
}

// fold combines the contributions with the rank's own chunks, in rank order.
func (t *translator) fold(from int, group []contribution) {
	slices.SortFunc(group, func(a, b contribution) int { return a.peer - b.peer })
	count := group[0].count
	t.settle(from, from+count)
	for len(group) > 1 && group[1].peer < t.rank {
		t.local(opReduce, group[1].place, group[0].place, count)
		group = slices.Delete(group, 1, 2)
	}
	for _, c := range group {
		t.local(opReduce, c.place, place{t.work, from}, count)
	}
}

func mark(flags []bool) {
	for i := range flags {
		flags[i] = true
	}
}

// source returns where a chunk of the vector is now.
func (t *translator) source(chunk int) place {
	if t.inWork[chunk] {
		return place{t.work, chunk}
	}
	first, _ := t.extent(t.rank, input)
	return place{input, chunk - first}
}

// settle copies those of the chunks [from, to) that are still in the input.
func (t *translator) settle(from, to int) {
	for ; from < to; from++ {
		end := from
		for end < min(to, from+vendorCount) && !t.inWork[end] {
			end++
		}
		if end > from {
			t.local(opCopy, t.source(from), place{t.work, from}, end-from)
			mark(t.inWork[from:end])
		}
	}
}

func (t *translator) local(op *operation, src, dst place, count int) {
	t.add(lane{send: -1, recv: -1}, &step{operation: op, src: src, dst: dst, count: count})
}

// add appends s, after a nop for each dependency but its last. Both ends of a message deal it to the same channel.
func (t *translator) add(l lane, s *step) {
	t.counts[l]++
	l.channel = (t.counts[l] + t.rank + max(l.send, l.recv, 0)) % t.channels
	if t.lanes[l] == nil {
		t.lanes[l] = &threadBlock{rank: t.rank, id: len(t.blocks), send: l.send, recv: l.recv, channel: l.channel}
		t.blocks = append(t.blocks, t.lanes[l])
	}
	b := t.lanes[l]
	if s.writesDst && s.dst.buffer == scratch {
		t.lengths[scratch] = max(t.lengths[scratch], s.dst.offset+s.count)
	}
	t.history = append(t.history, make([]accesses, max(0, t.memory.size+t.lengths[scratch]-len(t.history)))...)

	latest := map[int]int{} // by thread block: the step to wait for
	s.touch(t.memory, t.history, func(earlier *step, _ place) {
		if pair := [2]*threadBlock{b, earlier.block}; earlier.block != b && earlier.index >= t.awaited[pair] {
			t.awaited[pair], latest[earlier.block.id] = earlier.index+1, earlier.index
		}
	})
	push := func(s *step, depBlock, depStep int) {
		s.block, s.index, s.depBlock, s.depStep = b, len(b.steps), depBlock, depStep
		b.steps = append(b.steps, s)
	}
	if len(latest) == 0 {
		push(s, -1, -1)
	}
	for i, id := range slices.Sorted(maps.Keys(latest)) {
		t.blocks[id].steps[latest[id]].announces = true
		if i < len(latest)-1 {
			push(&step{operation: opNop}, id, latest[id])
		} else {
			push(s, id, latest[id])
		}
	}
}
