package control

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/internal/control/wire"
)

// handle acts on a message from l's peer. An error ends the link.
func (g *Group) handle(l *link, m wire.Message) error {
	if !g.acceptable(l, m) {
		return fmt.Errorf("%w: a %T is out of place or out of range", wire.ErrMalformed, m)
	}
	if !l.direct() && g.isGone(l.peer) {
		return nil // it woke up too late
	}
	l.silent = false
	switch m := m.(type) {
	case *faultMsg:
		l.gaveUp = l.gaveUp || !l.toCoordinator() || m.Rank == l.peer
		g.onFault(m)
	case *leftMsg:
		if g.markGone(l, m.Rank, exitReason{}, m) {
			g.emit(func(h Handler) { h.Left(m.Rank, m.Final) })
			g.decideShrink(false)
		}
	case *lostMsg:
		if l.gaveUp = l.gaveUp || !l.toCoordinator(); m.Rank != g.rank {
			g.onLost(l, m)
		} else if len(m.Cut) > 0 {
			g.onGivenUp(l, m.Loss)
		} else if l.toCoordinator() {
			g.lose(l.peer, Loss{Why: "it gave this rank up for lost: " + m.Why})
		}
	case *cutMsg:
		g.onCut(l.peer, m)
	case *vouchMsg:
		g.ifAlive(m.Rank, func() { l.send(&pongMsg{ID: m.ID}) })
	case *askMsg:
		g.onAsk(l, m)
	case *pollMsg:
		g.onPoll(l, m)
	case *answerMsg:
		g.onAnswer(l.peer, m)
	case *answersMsg:
		if r := g.requests[m.ID]; r != nil {
			r.answers = &m.Answers
			g.wake()
		}
	case *pingMsg:
		l.send(&pongMsg{m.ID, g.awaitedParts()})
	case *pongMsg:
		if r := g.requests[m.ID]; r != nil {
			r.pong = m
			g.wake()
		}
	case *partMsg:
		return g.onPart(l.peer, m.Data)
	case *partsMsg:
		g.exchange.ended, g.exchange.result = g.exchange.ended+1, m.Parts
		g.wake()
	case *voteMsg:
		g.onVote(l.peer, m)
	case *withdrawnMsg:
		g.shrink.withdrawn = true
		g.wake()
	case *survivorsMsg:
		g.shrink.round, g.shrink.survivors = m.Round+1, m.Ranks
		g.wake()
	}
	return nil
}

// acceptable reports whether l's peer may send m, and whether m's fields fit together.
func (g *Group) acceptable(l *link, m wire.Message) bool {
	switch m := m.(type) {
	case *heartbeatMsg, *faultMsg, *askMsg, *pingMsg, *pongMsg:
		return true
	case *leftMsg:
		return m.Rank == l.peer || l.toCoordinator() && m.Rank != g.rank
	case *lostMsg:
		return m.Rank != g.coordinator && (len(m.Cut) == 0 || len(m.Cut) == 2 && m.Cut[0] != m.Cut[1] && slices.Contains(m.Cut, m.Rank))
	case *cutMsg:
		return g.coordinates() && m.Peer != l.peer
	case *pollMsg:
		return len(m.Questions) == max(1, len(m.Ranks))
	case *answerMsg:
		return len(m.Data) <= MaxInfo
	case *answersMsg:
		return len(m.Data) <= len(m.Ranks)
	case *partMsg, *voteMsg, *vouchMsg:
		return g.coordinates()
	case *partsMsg:
		return l.toCoordinator() && (m.Parts == nil || len(m.Parts) == g.Size())
	case *withdrawnMsg:
		return l.toCoordinator()
	case *survivorsMsg:
		return l.toCoordinator() && ascending(m.Ranks)
	}
	return false
}

func ascending(ranks []int) bool {
	return slices.IsSorted(ranks) && len(slices.Compact(slices.Clone(ranks))) == len(ranks)
}

// relay, on the coordinator, sends m to all the others but the rank that it is about.
func (g *Group) relay(m wire.Message, about int) {
	if !g.coordinates() {
		return
	}
	frame := codec.Encode(m)
	for peer, l := range g.routes {
		if peer != about && peer != g.rank {
			l.sendFrame(frame)
		}
	}
}

func (g *Group) onFault(m *faultMsg) {
	if g.failed[m.Rank] != nil || m.Rank == g.rank || g.isGone(m.Rank) || g.faultKeys[m.Key] {
		return
	}
	if g.coordinates() {
		g.faultKeys[m.Key] = true
	}
	g.failed[m.Rank] = m
	g.relay(m, m.Rank)
	g.emit(func(h Handler) {
		g.flushFailure()
		h.Failed(m.Rank, m.Data)
	})
}

// lose records this rank's own finding that a peer is dead or cut off.
func (g *Group) lose(rank int, loss Loss) {
	if !g.closed {
		g.onLost(nil, &lostMsg{rank, loss})
	}
}

// onLost takes a loss that came over l, or that this rank found if l is nil.
func (g *Group) onLost(l *link, m *lostMsg) {
	if !g.markGone(l, m.Rank, exitReason{true, m.Loss}, m) {
		return
	}
	if !g.givenUp {
		g.emit(func(h Handler) {
			g.flushFailure()
			h.Lost(m.Rank, m.Loss)
		})
	}
	// A rank that is alive, or that wakes up, learns why it is alone.
	for other := range g.links {
		switch cut := len(m.Cut) > 0; {
		case other.peer != m.Rank:
		case cut && other.toCoordinator():
			other.finish(codec.Encode(&cutMsg{m.Rank, strings.TrimPrefix(m.Why, bothAlive)}))
		case cut || g.coordinates():
			other.finish(codec.Encode(m))
		default:
			wire.Drop(other.conn)
		}
	}
	g.decideShrink(false)
}

// markGone records and relays m, which says that a rank has gone, and reports whether it was the first to say so.
func (g *Group) markGone(l *link, rank int, reason exitReason, m wire.Message) (first bool) {
	// A final message on a direct link may overtake the result of an Exchange in which that rank took part.
	if l == nil || !l.direct() {
		g.exchange.block(rank, reason.lost)
	}
	if first = !g.isGone(rank); first {
		g.gone[rank] = reason
		g.relay(m, rank)
	}
	g.wake()
	return first
}
