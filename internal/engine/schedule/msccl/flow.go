package msccl

import (
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule/check"
)

// A value is one chunk of data on one rank: an input, a message that has arrived, or a fold. A copy is the same value.
type value struct {
	rank        int
	left, right *value // what it is made of: a message and a renewed input have only left, and an input has neither
	sender      *step  // of a message
	step        *step  // that makes it

	// Messages travel in odd ticks, and local steps run in even ones. Each happens as soon as its data is there.
	tick int

	input  *value // the input that it equals, unless it has been folded
	folded int    // how many inputs are in it, up to one more than the ranks

	reads  int // those that are still to come
	block  int // of the plan
	result int // the block of the output that it is, or -1
}

// A cell is a chunk of a rank's memory.
type cell struct {
	*value
	writer *step
}

// flow is what a program does with its data.
type flow struct {
	*program
	memories []memory
	cells    [][]cell   // by rank
	inputs   [][]*value // by rank and chunk of the vector; nil where it has none
	values   []*value   // all but the inputs, each after those that it is made of
}

// follow runs the steps, which have no race, in order.
func (p *program) follow(order []*step, inPlace bool) (*flow, error) {
	f := &flow{program: p}
	for rank := range p.gpus {
		m := p.memory(rank, inPlace)
		cells, inputs := make([]cell, m.size), make([]*value, p.chunks)
		first, length := p.extent(rank, input)
		for i := range length {
			v := &value{rank: rank, folded: 1, block: first + i, result: -1}
			v.input, inputs[first+i], cells[m.at(place{input, i})].value = v, v, v
		}
		f.memories, f.cells, f.inputs = append(f.memories, m), append(f.cells, cells), append(f.inputs, inputs)
	}
	sent := make([][]*value, len(order))
	for _, s := range order {
		if s.writesDst && s.dst.buffer == input && s.count > 0 && !inPlace {
			return nil, s.fail(ErrBounds, "it writes %v, but out of place the input is the caller's", s.dst)
		}
		for i := range s.count {
			var arrived *value
			if s.receives {
				arrived = f.message(s, sent[s.sender.turn][i])
			}
			v, err := f.run(s, i, arrived)
			if err != nil {
				return nil, err
			}
			if s.sends {
				sent[s.turn] = append(sent[s.turn], v)
			}
		}
	}
	return f, nil
}

// run does s on its i-th chunk, given the one that arrived for it, if any.
func (f *flow) run(s *step, i int, v *value) (*value, error) {
	m, cells := f.memories[s.block.rank], f.cells[s.block.rank]
	for _, operand := range [...]struct {
		place
		read bool
	}{{s.src.plus(i), s.readsSrc}, {s.dst.plus(i), s.readsDst}} {
		if !operand.read {
			continue
		}
		switch held := cells[m.at(operand.place)].value; {
		case held == nil:
			return nil, s.fail(check.ErrMissing, "it reads %v, which nothing has written", operand.place)
		case v == nil:
			v = held
		default:
			v = f.add(&value{left: held, right: v, tick: (max(held.tick, v.tick) + 1) &^ 1, folded: min(held.folded+v.folded, len(f.gpus)+1)}, s)
		}
	}
	if s.writesDst {
		cells[m.at(s.dst)+i] = cell{v, s}
	}
	return v, nil
}

func (f *flow) message(s *step, sent *value) *value {
	return f.add(&value{left: sent, sender: s.sender, tick: (sent.tick + 1) | 1, input: sent.input, folded: sent.folded}, s)
}

func (f *flow) add(v *value, s *step) *value {
	v.rank, v.step, v.result = s.block.rank, s, -1
	if v.left.reads++; v.right != nil {
		v.right.reads++
	}
	f.values = append(f.values, v)
	return v
}

// root finds the root, which no attribute names, from the first chunk of the outputs. The proof then holds the file to it.
func (f *flow) root() int {
	root, most := 0, 0
	for rank, cells := range f.cells {
		switch c := cells[0]; {
		case c.value == nil:
		case f.kind == hal.Broadcast && c.writer != nil:
			return c.input.rank
		case f.kind == hal.Reduce && c.folded > most:
			root, most = rank, c.folded
		}
	}
	return root
}

// outputName words a chunk of the vector as part of a rank's output, with the step that put it there.
func (f *flow) outputName(rank, chunk int) string {
	first, _ := f.extent(rank, output)
	if writer := f.cells[rank][chunk].writer; writer != nil {
		return fmt.Sprintf("%v, the last to write the result %v", writer, place{output, chunk - first})
	}
	return fmt.Sprintf("rank %d, where no step of any thread block writes the result %v", rank, place{output, chunk - first})
}
