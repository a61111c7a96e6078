package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

var errUndefined = fmt.Errorf("%w: it reads data that the rank does not have yet", ErrMissing)

// A machine runs all ranks' plans on symbolic values.
type machine struct {
	kind   hal.Kind
	root   int
	blocks int // in the vector
	part   int // blocks in a rank's part, where ranks have parts
	even   bool
	values *values
	ranks  []*rank
	ready  []*rank // those whose round has ended

	operands []value // scratch memory of combine

	// Steps that wait for their other end, oldest first, by sender*ranks+receiver. All in a queue are of one side.
	waiting [][]*schedule.Step
}

type rank struct {
	id     int
	rounds [][]schedule.Step // not yet begun
	begun  int
	open   int // steps of the present round that have not happened
	blocks []content
	inbox  []arrival // of the present round
}

type arrival struct {
	*schedule.Step
	data []content
}

func (m *machine) run() error {
	n := len(m.ranks)
	m.waiting = make([][]*schedule.Step, n*n)
	m.ready = slices.Clone(m.ranks)
	for len(m.ready) > 0 {
		r := m.ready[0]
		m.ready = m.ready[1:]
		if err := m.endRound(r); err != nil {
			return err
		}
		if err := m.beginRound(r); err != nil {
			return err
		}
	}
	for pair, queue := range m.waiting {
		if len(queue) > 0 {
			r := m.ranks[pair/n+pair%n-queue[0].Peer]
			return fmt.Errorf("%w: rank %d waits for ever in round %d, at %+v", ErrDeadlock, r.id, r.begun-1, *queue[0])
		}
	}
	return nil
}

func (m *machine) beginRound(r *rank) error {
	if len(r.rounds) == 0 {
		return nil
	}
	round := r.rounds[0]
	r.rounds, r.open = r.rounds[1:], len(round)
	r.begun++
	if len(round) == 0 {
		return fmt.Errorf("%w: round %d of rank %d is empty", ErrMalformed, r.begun-1, r.id)
	}
	if round[0].Action.Local() {
		m.ready = append(m.ready, r)
		return m.runLocal(r, round)
	}
	for i := range round {
		s := &round[i]
		sending := s.Action == schedule.Send
		from, to := s.Peer, r.id
		if sending {
			from, to = to, from
		}
		queue := &m.waiting[from*len(m.ranks)+to]
		if len(*queue) == 0 || ((*queue)[0].Action == schedule.Send) == sending {
			*queue = append(*queue, s)
			continue
		}
		send, receive := (*queue)[0], s
		if sending {
			send, receive = receive, send
		}
		if len(*queue) == 1 {
			*queue = (*queue)[:0]
		} else {
			*queue = (*queue)[1:]
		}
		if err := m.transfer(m.ranks[from], m.ranks[to], send, receive); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) transfer(from, to *rank, send, receive *schedule.Step) error {
	if send.To-send.From != receive.To-receive.From || !m.even && send.From != receive.From {
		return fmt.Errorf("%w: %+v of rank %d meets %+v of rank %d", ErrMalformed, *send, from.id, *receive, to.id)
	}
	data := slices.Clone(from.blocks[send.From:send.To])
	if slices.Contains(data, content{}) {
		return &Fault{Rank: from.id, Step: send, Err: errUndefined}
	}
	to.inbox = append(to.inbox, arrival{receive, data})
	for _, r := range []*rank{from, to} {
		if r.open--; r.open == 0 {
			m.ready = append(m.ready, r)
		}
	}
	return nil
}

// endRound applies what arrived. Arrivals on one range are adjacent once sorted, as ranges are equal or disjoint.
func (m *machine) endRound(r *rank) error {
	slices.SortStableFunc(r.inbox, func(a, b arrival) int { return cmp.Or(a.From-b.From, a.Peer-b.Peer) })
	for rest := r.inbox; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].From == rest[0].From {
			n++
		}
		apply := m.fold
		if rest[0].Action == schedule.Recv {
			apply = m.overwrite
		}
		if err := apply(r, rest[:n]); err != nil {
			return &Fault{Rank: r.id, Step: rest[0].Step, Err: err}
		}
		rest = rest[n:]
	}
	r.inbox = r.inbox[:0]
	return nil
}

func (m *machine) overwrite(r *rank, arrivals []arrival) error {
	for i, c := range arrivals[0].data {
		if err := m.store(r, arrivals[0].From+i, c); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) store(r *rank, block int, c content) error {
	if (m.kind == hal.Broadcast || m.kind == hal.AllGather) && block < m.blocks && r.blocks[block].value != undefined {
		return fmt.Errorf("%w: it overwrites chunk %d, which the rank has already", ErrTwice, block)
	}
	r.blocks[block] = c
	return nil
}

func (m *machine) fold(r *rank, arrivals []arrival) (err error) {
	own, _ := slices.BinarySearchFunc(arrivals, r.id, func(a arrival, id int) int { return a.Peer - id })
	if slices.ContainsFunc(arrivals, func(a arrival) bool { return a.Final != arrivals[0].Final }) {
		return fmt.Errorf("%w: the steps of one fold differ in it", ErrFinal)
	}
	operands := make([]content, 0, len(arrivals)+1)
	for i := range arrivals[0].data {
		b := arrivals[0].From + i
		operands = operands[:0]
		for _, a := range arrivals {
			operands = append(operands, a.data[i])
		}
		if r.blocks[b], err = m.combine(arrivals[0].Final, slices.Insert(operands, own, r.blocks[b])...); err != nil {
			return err
		}
	}
	return nil
}

// combine folds two or more operands in their order.
func (m *machine) combine(final bool, operands ...content) (content, error) {
	origin := operands[0].origin
	m.operands = m.operands[:0]
	for _, c := range operands {
		switch {
		case c.value == undefined:
			return content{}, errUndefined
		case c.origin != origin:
			return content{}, fmt.Errorf("%w: it folds data of chunk %d with data of chunk %d", ErrMisplaced, origin, c.origin)
		}
		m.operands = append(m.operands, c.value)
	}
	v, err := m.values.fold(m.operands)
	if have := m.values.count(v); err == nil && final != (have == len(m.ranks)) {
		err = fmt.Errorf("%w: it leaves %d of %d contributions", ErrFinal, have, len(m.ranks))
	}
	return content{v, origin}, err
}

func (m *machine) runLocal(r *rank, round []schedule.Step) (err error) {
	for i := range round {
		s := &round[i]
		c := r.blocks[s.Left]
		if s.Action == schedule.Fold {
			c, err = m.combine(s.Final, c, r.blocks[s.Right])
		} else if c.value == undefined {
			err = errUndefined
		}
		if err == nil {
			err = m.store(r, s.From, c)
		}
		if err != nil {
			return &Fault{Rank: r.id, Step: s, Err: err}
		}
	}
	return nil
}
