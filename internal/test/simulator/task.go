package simulator

import (
	"slices"

	"github.com/ccl/ccl/hal"
)

// task is a piece of queued work.
type task struct {
	after []*task // nil entries are allowed
	run   func()  // of a copy
	done  bool

	// Of a library call.
	party *party
	conn  *conn
	op    hal.Op

	messages *[]*party // of a Send or Recv: all those of its batch, until the first has moved
}

// party is the calls of several ranks that complete together.
type party struct {
	tasks   []*task // by rank, or the send and then the receive; nil until issued
	forcing bool
}

// force runs t and the work that it waits for, and nothing else. It reports whether t is done.
func (t *task) force() bool {
	switch {
	case t == nil || t.done:
		return true
	case t.party != nil:
		return t.party.force()
	case !t.ready():
		return false
	case t.run != nil:
		t.run()
	}
	t.finish()
	return true
}

func (t *task) ready() bool {
	for _, earlier := range t.after {
		if !earlier.force() {
			return false
		}
	}
	return true
}

func (t *task) finish() { *t = task{done: true} }

// reached reports whether every rank has issued its call, and has finished all that comes before it.
func (p *party) reached() bool {
	return !slices.ContainsFunc(p.tasks, func(t *task) bool { return t == nil || t.done || !t.ready() })
}

func (p *party) force() bool {
	if p.forcing {
		return false // the ranks wait for each other in a circle
	}
	p.forcing = true
	defer func() { p.forcing = false }()
	if !p.reached() {
		return false
	}
	for _, t := range p.tasks {
		if t.messages != nil {
			if slices.ContainsFunc(*t.messages, func(other *party) bool { return !other.reached() }) {
				return false
			}
			*t.messages = nil
		}
	}
	host := p.tasks[0].conn.host
	if err := p.run(); err != nil {
		_ = host.breach("%w", err) // await reports it
	}
	for _, t := range p.tasks {
		t.finish()
	}
	return true
}
