package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// A machine runs all ranks' plans on symbolic values.
type machine struct {
	kind   hal.Kind
	root   int
	values *values
	ranks  []*rank
	ready  []*rank // those whose round has ended

	// Steps that wait for their other end, oldest first, by sender*ranks+receiver. All in a queue are of one side.
	waiting [][]*schedule.Step
}

type rank struct {
	id     int
	rounds [][]schedule.Step // not yet begun
	begun  int
	open   int // steps of the present round that have not happened
	blocks []value
	inbox  []arrival // of the present round
}

type arrival struct {
	*schedule.Step
	data []value
}

func (m *machine) run() error {
	n := len(m.ranks)
	m.waiting = make([][]*schedule.Step, n*n)
	m.ready = slices.Clone(m.ranks)
	for len(m.ready) > 0 {
		r := m.ready[0]
		m.ready = m.ready[1:]
		if err := m.endRound(r); err != nil {
			return fmt.Errorf("rank %d, round %d: %w", r.id, r.begun-1, err)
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
	if send.From != receive.From || send.To != receive.To {
		return fmt.Errorf("%w: %+v of rank %d meets %+v of rank %d", ErrMalformed, *send, from.id, *receive, to.id)
	}
	data := slices.Clone(from.blocks[send.From:send.To])
	if i := slices.Index(data, undefined); i >= 0 {
		return fmt.Errorf("%w: rank %d sends block %d before it has it", ErrMissing, from.id, send.From+i)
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
			return err
		}
		rest = rest[n:]
	}
	r.inbox = r.inbox[:0]
	return nil
}

func (m *machine) overwrite(r *rank, arrivals []arrival) error {
	a := arrivals[0]
	for i, v := range a.data {
		if !m.kind.Reduces() && r.blocks[a.From+i] != undefined {
			return fmt.Errorf("%w: block %d arrives where it is already", ErrTwice, a.From+i)
		}
		r.blocks[a.From+i] = v
	}
	return nil
}

func (m *machine) fold(r *rank, arrivals []arrival) error {
	own, _ := slices.BinarySearchFunc(arrivals, r.id, func(a arrival, id int) int { return a.Peer - id })
	operands := make([]value, 0, len(arrivals)+1)
	for i := range arrivals[0].data {
		b := arrivals[0].From + i
		operands = operands[:0]
		for _, a := range arrivals {
			operands = append(operands, a.data[i])
		}
		v, err := m.values.fold(slices.Insert(operands, own, r.blocks[b]))
		if err != nil {
			return fmt.Errorf("block %d: %w", b, err)
		}
		r.blocks[b] = v
		for _, a := range arrivals {
			if have := m.values.count(v); a.Final != (have == len(m.ranks)) {
				return fmt.Errorf("%w: %+v leaves %d of %d contributions", ErrFinal, *a.Step, have, len(m.ranks))
			}
		}
	}
	return nil
}
