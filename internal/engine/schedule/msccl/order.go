package msccl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/internal/engine/schedule/check"
)

// slots is the most messages that a connection of NCCL holds.
const slots = 8

// A thread is a thread block as it runs.
type thread struct {
	left    []*step // not yet done
	in, out *connection
}

// A connection carries messages in their order. One thread owns each end.
type connection struct {
	sender, receiver *thread
	firstSend        *step
	firstReceive     *step
	messages         []*step
}

type route struct{ from, to, channel int }

// scheduler runs the thread blocks without their data. A step that can run stays so until it has,
// so one run shows a deadlock if any timing has one.
type scheduler struct {
	threads     []*thread
	of          map[*threadBlock]*thread
	connections map[route]*connection
	waiters     map[*step][]*thread
	ready       []*thread
	done        []*step
}

// order returns the steps in an order in which they can run, and sets their turn, after and sender.
func (p *program) order() ([]*step, error) {
	m := &scheduler{of: map[*threadBlock]*thread{}, connections: map[route]*connection{}, waiters: map[*step][]*thread{}}
	for _, g := range p.gpus {
		if err := g.resolveWaits(); err != nil {
			return nil, err
		}
		for _, b := range g.blocks {
			if err := m.add(b); err != nil {
				return nil, err
			}
		}
	}
	for m.ready = slices.Clone(m.threads); len(m.ready) > 0; m.ready = m.ready[1:] {
		if err := m.advance(m.ready[0]); err != nil {
			return nil, err
		}
	}
	if i := slices.IndexFunc(m.threads, func(t *thread) bool { return len(t.left) > 0 }); i >= 0 {
		return nil, m.deadlock(m.threads[i])
	}
	for _, t := range m.threads {
		if t.out != nil && len(t.out.messages) > 0 {
			s := t.out.messages[0]
			return nil, s.fail(check.ErrDeadlock, "rank %d never receives its message on channel %d", s.block.send, s.block.channel)
		}
	}
	return m.done, nil
}

// resolveWaits finds the step that ends each wait, as MSCCL's kernel does. That kernel joins a run of nops to the next
// step, so it drops those at the end, and does not count one that waits for nothing.
func (g *gpu) resolveWaits() error {
	announcers := make([][]*step, len(g.blocks)) // by thread block and by the kernel's count: the first to announce as much
	for id, b := range g.blocks {
		for len(b.steps) > 0 && b.steps[len(b.steps)-1].operation == opNop {
			b.steps = b.steps[:len(b.steps)-1]
		}
		var previous *step
		count := 0
		for _, s := range b.steps {
			if s.operation == opNop && s.depBlock < 0 {
				continue
			}
			if err := s.mayFollow(previous); err != nil {
				return err
			}
			for count++; s.announces && len(announcers[id]) < count; {
				announcers[id] = append(announcers[id], s)
			}
			previous = s
		}
	}
	for _, b := range g.blocks {
		for _, s := range b.steps {
			switch {
			case s.depBlock < 0:
			case s.depBlock >= len(g.blocks):
				return s.fail(check.ErrDeadlock, "it waits for thread block %d, which the rank does not have", s.depBlock)
			case s.depStep >= len(announcers[s.depBlock]):
				return s.fail(check.ErrDeadlock, `it waits for step %d of thread block %d, but no step from there on has hasdep="1"`, s.depStep, s.depBlock)
			default:
				s.after = announcers[s.depBlock][s.depStep]
			}
		}
	}
	return nil
}

// mayFollow refuses the pairs of steps that MSCCL would not run as they are written.
func (s *step) mayFollow(previous *step) error {
	switch {
	case previous == nil || s.depBlock >= 0:
	case previous.operation == opNop:
		return s.fail(check.ErrMalformed, "it follows a nop that waits, so it must have a dependency itself")
	case s.operation == opReduce && previous.operation == opReduce && !previous.announces &&
		s.dst == previous.dst && s.src.buffer == previous.src.buffer && s.count != previous.count:
		return s.fail(check.ErrMalformed, "MSCCL fuses it with the step before, so the two need the same cnt")
	}
	return nil
}

func (m *scheduler) add(b *threadBlock) error {
	t := &thread{left: b.steps}
	m.threads, m.of[b] = append(m.threads, t), t
	connect := func(r route) *connection {
		if m.connections[r] == nil {
			m.connections[r] = new(connection)
		}
		return m.connections[r]
	}
	for _, s := range b.steps {
		s.turn = -1
		if s.after != nil {
			m.waiters[s.after] = append(m.waiters[s.after], t)
		}
		if s.sends && s.count > 0 && t.out == nil {
			if t.out = connect(route{b.rank, b.send, b.channel}); t.out.sender != nil {
				return s.fail(ErrRace, "%v also sends to rank %d on channel %d", t.out.firstSend, b.send, b.channel)
			}
			t.out.sender, t.out.firstSend = t, s
		}
		if s.receives && s.count > 0 && t.in == nil {
			if t.in = connect(route{b.recv, b.rank, b.channel}); t.in.receiver != nil {
				return s.fail(ErrRace, "%v also receives from rank %d on channel %d", t.in.firstReceive, b.recv, b.channel)
			}
			t.in.receiver, t.in.firstReceive = t, s
		}
	}
	return nil
}

type obstacle uint8

const (
	noObstacle obstacle = iota
	dependency
	noMessage
	noRoom
)

func (t *thread) obstacle() obstacle {
	switch s := t.left[0]; {
	case s.after != nil && s.after.turn < 0:
		return dependency
	case s.count == 0:
	case s.receives && len(t.in.messages) == 0:
		return noMessage
	case s.sends && len(t.out.messages) == slots:
		return noRoom
	}
	return noObstacle
}

// advance runs t until it has to wait.
func (m *scheduler) advance(t *thread) error {
	for ; t != nil && len(t.left) > 0 && t.obstacle() == noObstacle; t.left = t.left[1:] {
		s := t.left[0]
		if s.receives && s.count > 0 {
			if s.sender, t.in.messages = t.in.messages[0], t.in.messages[1:]; s.sender.count != s.count {
				return s.fail(check.ErrMalformed, "its cnt is %d, but its message comes from %v, whose cnt is %d", s.count, s.sender, s.sender.count)
			}
			m.ready = append(m.ready, t.in.sender)
		}
		if s.sends && s.count > 0 {
			t.out.messages = append(t.out.messages, s)
			m.ready = append(m.ready, t.out.receiver)
		}
		s.turn, m.done = len(m.done), append(m.done, s)
		m.ready = append(m.ready, m.waiters[s]...)
	}
	return nil
}

// awaited returns the thread that t waits for, if there is one, and words the wait.
func (m *scheduler) awaited(t *thread) (*thread, string) {
	s := t.left[0]
	switch t.obstacle() {
	case dependency:
		return m.of[s.after.block], fmt.Sprintf("waits for step %d of thread block %d", s.after.number, s.after.block.id)
	case noMessage:
		return t.in.sender, fmt.Sprintf("waits for a message from rank %d on channel %d", s.block.recv, s.block.channel)
	default:
		return t.out.receiver, fmt.Sprintf("waits for rank %d to take one of the %d messages that fill channel %d", s.block.send, slots, s.block.channel)
	}
}

// deadlock follows the waits from t to their cause: a cycle, or a peer that has no step left.
func (m *scheduler) deadlock(t *thread) error {
	for seen := map[*thread]bool{}; !seen[t]; {
		seen[t] = true
		next, wait := m.awaited(t)
		if next == nil || len(next.left) == 0 {
			return t.left[0].fail(check.ErrDeadlock, "it %s, but that rank has no step left for it", wait)
		}
		t = next
	}
	const shown = 3
	next, wait := m.awaited(t)
	cycle, length := []string{"it " + wait}, 1
	for ; next != t; length++ {
		s := next.left[0]
		if next, wait = m.awaited(next); length < shown {
			cycle = append(cycle, fmt.Sprintf("%v %s", s, wait))
		}
	}
	if length > shown {
		cycle = append(cycle, fmt.Sprintf("and so on, in a cycle of %d thread blocks", length))
	}
	return t.left[0].fail(check.ErrDeadlock, "%s", strings.Join(cycle, "; "))
}
