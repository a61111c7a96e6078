package msccl

import (
	"fmt"
	"slices"
)

// A clock holds, for each thread block of one rank, how many of its steps are sure to have ended. Nil stands for none.
// Clocks are shared, so one never changes.
type clock []uint16

func (c clock) covers(s *step) bool { return c != nil && int(c[s.block.id]) > s.index }

func (c clock) merge(other clock) clock {
	if c == nil {
		return other
	}
	if other == nil || &other[0] == &c[0] {
		return c
	}
	for i := range other {
		if other[i] > c[i] {
			c = slices.Clone(c)
			for j, n := range other {
				c[j] = max(c[j], n)
			}
			break
		}
	}
	return c
}

// races returns an error if two steps use one chunk, one of them writing, and nothing makes either wait for the other.
func (p *program) races(order []*step, inPlace bool) error {
	byRank := make([][]*step, len(p.gpus))
	for _, s := range order {
		byRank[s.block.rank] = append(byRank[s.block.rank], s)
	}
	clocks, work := make([]clock, len(order)), int64(0)
	for rank, own := range byRank {
		// A rank's own dependencies nearly always suffice. Otherwise a message that comes back may give the order.
		g, m := p.gpus[rank], p.memory(rank, inPlace)
		suspect := g.race(m, own, clocks)
		if suspect == nil {
			continue
		}
		if work += int64(len(order) * len(g.blocks)); work > maxRaceWork {
			return fmt.Errorf("%w: the file is too large for an order that rests on messages alone; add a dependency: %w", ErrLimit, suspect)
		}
		if err := g.race(m, order, clocks); err != nil {
			return err
		}
	}
	return nil
}

// race looks for a race on g, knowing only of the waits among steps. clocks is scratch memory, by turn.
func (g *gpu) race(m memory, steps []*step, clocks []clock) error {
	defer func() {
		for _, s := range steps {
			clocks[s.turn] = nil
		}
	}()
	history := make([]accesses, m.size)
	for _, s := range steps {
		var now clock
		if s.index > 0 {
			now = clocks[s.block.steps[s.index-1].turn]
		}
		for _, earlier := range [...]*step{s.after, s.sender} {
			if earlier != nil {
				now = now.merge(clocks[earlier.turn])
			}
		}
		if s.block.rank == g.rank {
			now = append(make(clock, 0, len(g.blocks)), now...)[:len(g.blocks)]
			now[s.block.id] = uint16(s.index + 1)
			if err := s.access(m, history, now); err != nil {
				return err
			}
		}
		clocks[s.turn] = now
	}
	return nil
}

// accesses are the latest write of a chunk and the reads since.
type accesses struct {
	writer  *step
	readers []*step
}

// touch records the accesses of s. It calls follows with each earlier step that has to end first, and the chunk at stake.
func (s *step) touch(m memory, history []accesses, follows func(earlier *step, chunk place)) {
	for i := range s.count {
		if s.readsSrc {
			a := &history[m.at(s.src)+i]
			if a.writer != nil {
				follows(a.writer, s.src.plus(i))
			}
			a.readers = append(a.readers, s)
		}
		if s.writesDst {
			a := &history[m.at(s.dst)+i]
			for _, earlier := range append(a.readers, a.writer) {
				if earlier != nil && earlier != s {
					follows(earlier, s.dst.plus(i))
				}
			}
			a.writer, a.readers = s, a.readers[:0]
		}
	}
}

func (s *step) access(m memory, history []accesses, now clock) (err error) {
	if m.idle(s) {
		return nil
	}
	if apart := m.at(s.src) - m.at(s.dst); s.readsSrc && s.writesDst && apart != 0 && max(apart, -apart) < s.count {
		return s.fail(ErrRace, "the chunks from %v and those from %v overlap in part", s.src, s.dst)
	}
	s.touch(m, history, func(earlier *step, chunk place) {
		if err == nil && !now.covers(earlier) {
			err = s.fail(ErrRace, "it and %v both use %v, one of them writes it, and neither waits for the other", earlier, chunk)
		}
	})
	return err
}
