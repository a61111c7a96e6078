package control

import (
	"context"
	"slices"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

const (
	// hubPatience is how long Ask waits for a sign of life from the hub before it goes round it.
	hubPatience = 200 * time.Millisecond
	// maxDetours limits the direct links made for that, since every rank may be asking at once.
	maxDetours = 32
)

// A question is an Ask or a ping that waits for answers.
type question struct {
	answers map[int][]byte
	ponged  bool
	awaited []int // from the pong
}

func (g *Group) newQuestion() (uint64, *question) {
	g.asked++
	q := &question{answers: map[int][]byte{}}
	g.questions[g.asked] = q
	return g.asked, q
}

// Ask returns each listed rank's Handler.Status. A rank that has left answers with nothing. One that is lost, or has
// not answered when ctx ends, is absent from the result. Ask works after Fail, and without a hub.
// Unless ctx has ended, the handler has by then been given the farewells that have arrived.
func (g *Group) Ask(ctx context.Context, ranks []int) map[int][]byte {
	ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return rank < 0 || rank >= g.Size() })
	slices.Sort(ranks)
	ranks = slices.Compact(ranks)

	g.mu.Lock()
	defer g.mu.Unlock()
	id, q := g.newQuestion()
	defer delete(g.questions, id)
	ask := wire.Message{Kind: kindAsk, Rank: g.rank, ID: id, Ranks: ranks}
	if g.rank == 0 {
		q.ponged = true
		g.onAsk(nil, ask)
	} else {
		if slices.Contains(ranks, g.rank) {
			g.answer(nil, ask)
		}
		g.routes[0].send(ask)
		g.routes[0].send(wire.Message{Kind: kindPing, ID: id})
	}

	open := slices.Clone(ranks)
	settled := func() bool {
		open = slices.DeleteFunc(open, func(rank int) bool { return g.settle(q, rank) })
		return len(open) == 0
	}
	brief, cancel := context.WithTimeout(ctx, hubPatience)
	defer cancel()
	_ = g.await(brief, func() bool { return settled() || g.isGone(0) })
	askedDirectly := map[int]bool{}
	_ = g.await(ctx, func() bool {
		if settled() {
			return true
		}
		if g.isGone(0) || !q.ponged && len(open) <= maxDetours {
			for _, rank := range open {
				g.watch(rank, false)
				if l := g.routes[rank]; l != nil && l.direct() && !askedDirectly[rank] {
					askedDirectly[rank] = true
					l.send(wire.Message{Kind: kindAsk, Rank: g.rank, ID: id})
				}
			}
		}
		return false
	})
	answers := map[int][]byte{}
	for _, rank := range ranks {
		if status, ok := q.answers[rank]; ok {
			answers[rank] = status
		}
	}
	g.awaitHandler(ctx)
	return answers
}

// awaitHandler waits until the handler has heard all that has happened so far.
func (g *Group) awaitHandler(ctx context.Context) {
	heard := !g.dispatching
	if !heard {
		g.emit(func(Handler) {
			g.mu.Lock()
			defer g.mu.Unlock()
			heard = true
			g.wake()
		})
	}
	_ = g.await(ctx, func() bool { return heard })
}

// settle reports whether nothing more is to be heard from rank, and enters the empty answer of one that has left.
func (g *Group) settle(q *question, rank int) bool {
	if _, answered := q.answers[rank]; answered {
		return true
	}
	f, gone := g.gone[rank]
	if w := g.watches[rank]; w != nil && w.absent && g.isGone(0) {
		gone = true
	}
	if gone && !f.lost {
		q.answers[rank] = nil
	}
	return gone
}

// onAsk takes a question that came over l, or the hub's own if l is nil.
func (g *Group) onAsk(l *link, m wire.Message) {
	if g.rank != 0 {
		g.answer(l, m)
		return
	}
	frame := wire.Message{Kind: kindAsk, Rank: m.Rank, ID: m.ID}.Encode()
	for _, rank := range m.Ranks {
		if rank == 0 {
			g.answer(l, m)
		} else if rank != m.Rank {
			g.routes[rank].sendFrame(frame)
		}
	}
}

// answer sends this rank's status back over l, or to itself if l is nil.
func (g *Group) answer(l *link, ask wire.Message) {
	g.emit(func(h Handler) {
		status := h.Status(ask.Rank)
		status = slices.Clone(status[:min(len(status), MaxInfo)])
		m := wire.Message{Kind: kindStatus, Rank: g.rank, ID: ask.ID, Ranks: []int{ask.Rank}, Data: status}
		g.mu.Lock()
		defer g.mu.Unlock()
		if l == nil {
			g.onStatus(m)
		} else {
			l.send(m)
		}
	})
}

func (g *Group) onStatus(m wire.Message) {
	if asker := m.Ranks[0]; asker != g.rank {
		if g.rank == 0 {
			g.routes[asker].send(m)
		}
	} else if q := g.questions[m.ID]; q != nil {
		q.answers[m.Rank] = m.Data
		g.wake()
	}
}

// pingHub waits until all that the hub has said so far has arrived, or the hub is gone. It returns the ranks for
// which the open Exchange waits, and whether the hub answered.
func (g *Group) pingHub(ctx context.Context) (awaited []int, answered bool) {
	id, q := g.newQuestion()
	defer delete(g.questions, id)
	g.routes[0].send(wire.Message{Kind: kindPing, ID: id})
	_ = g.await(ctx, func() bool { return q.ponged || g.isGone(0) })
	return q.awaited, q.ponged
}

func (g *Group) onPong(m wire.Message) {
	if q := g.questions[m.ID]; q != nil {
		q.ponged, q.awaited = true, m.Ranks
		g.wake()
	}
}
