package msccl

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ccl/ccl/hal"
)

// interpret runs a program on random numbers, a step at a time in a random timing, as a GPU might. It shares nothing with
// the proof but the parser. It returns an error if the run hangs or a result is wrong.
func interpret(p *program, root int, inPlace bool, random *rand.Rand) error {
	n, part := len(p.gpus), p.chunks/len(p.gpus)
	noise := func(length int) []uint64 {
		all := make([]uint64, length)
		for i := range all {
			all[i] = random.Uint64()
		}
		return all
	}
	inputs, buffers := make([][]uint64, n), make([][3][]uint64, n)
	var running []*threadBlock
	for r, g := range p.gpus {
		in, out := noise(p.chunks), noise(p.chunks)
		if inPlace {
			out = in
		}
		switch p.kind {
		case hal.AllGather:
			in = in[r*part:][:part]
		case hal.ReduceScatter:
			out = out[r*part:][:part]
		}
		inputs[r], buffers[r] = slices.Clone(in), [3][]uint64{in, out, noise(g.lengths[scratch])}
		running = append(running, g.blocks...)
	}

	queues := map[route][][]uint64{}
	done, counted, flags := map[*threadBlock]int{}, map[*threadBlock]int{}, map[[2]int]int{}
	try := func(b *threadBlock) (bool, error) {
		if !slices.ContainsFunc(b.steps[done[b]:], func(s *step) bool { return s.name != "nop" }) {
			done[b] = len(b.steps)
			return false, nil
		}
		s, from, to := b.steps[done[b]], route{b.recv, b.rank, b.channel}, route{b.rank, b.send, b.channel}
		receives, sends := s.count > 0 && s.name[0] == 'r' && s.name != "re", s.count > 0 && s.name[len(s.name)-1] == 's'
		if s.depBlock >= 0 && flags[[2]int{b.rank, s.depBlock}] <= s.depStep || receives && len(queues[from]) == 0 || sends && len(queues[to]) == 8 {
			return false, nil
		}
		data := make([]uint64, s.count)
		if receives {
			if data, queues[from] = queues[from][0], queues[from][1:]; len(data) != s.count {
				return false, errors.New("a message has another length")
			}
		}
		for i := range data {
			if s.name != "r" && s.name != "rcs" {
				data[i] += buffers[b.rank][s.src.buffer][s.src.offset+i]
			}
			if s.name == "re" {
				data[i] += buffers[b.rank][s.dst.buffer][s.dst.offset+i]
			}
			if s.name != "s" && s.name != "rrs" {
				buffers[b.rank][s.dst.buffer][s.dst.offset+i] = data[i]
			}
		}
		if sends {
			queues[to] = append(queues[to], data)
		}
		if done[b]++; s.name != "nop" || s.depBlock >= 0 {
			counted[b]++
		}
		if s.announces {
			flags[[2]int{b.rank, b.id}] = counted[b]
		}
		return true, nil
	}
	// The first thread block that can run does, so those at the end fall far behind.
	random.Shuffle(len(running), func(i, j int) { running[i], running[j] = running[j], running[i] })
	for i := 0; i < len(running); i++ {
		if moved, err := try(running[i]); err != nil {
			return err
		} else if moved {
			i = -1
		}
	}
	if slices.ContainsFunc(running, func(b *threadBlock) bool { return done[b] < len(b.steps) }) {
		return errors.New("it hangs")
	}

	for r := range n {
		for i, have := range buffers[r][output] {
			var want uint64
			switch p.kind {
			case hal.Broadcast:
				want = inputs[root][i]
			case hal.AllGather:
				want = inputs[i/part][i%part]
			case hal.AllToAll:
				want = inputs[i/part][r*part+i%part]
			case hal.ReduceScatter:
				i += r * part
				fallthrough
			default:
				for _, in := range inputs {
					want += in[i]
				}
			}
			if have != want && (p.kind != hal.Reduce || r == root) {
				return fmt.Errorf("chunk %d of rank %d is wrong", i, r)
			}
		}
	}
	return nil
}

// tryOut interprets a file that has been proved, in the placements that it declares and in several timings.
func tryOut(p *program, file *File, timings int) error {
	random := rand.New(rand.NewPCG(1, 2))
	for range timings {
		for _, inPlace := range []bool{true, false} {
			if inPlace && p.inPlace || !inPlace && p.outOfPlace {
				if err := interpret(p, file.Root, inPlace, random); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
