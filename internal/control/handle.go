package control

import (
	"fmt"
	"slices"

	"github.com/ccl/ccl/internal/control/wire"
)

// handle acts on a message from l's peer. An error ends the link.
func (g *Group) handle(l *link, m wire.Message) error {
	if !g.acceptable(l, m) {
		return fmt.Errorf("%w: kind %d is out of place or out of range", wire.ErrMalformed, m.Kind)
	}
	if !l.direct() && g.isGone(l.peer) {
		return nil // it woke up too late
	}
	l.silent = false
	l.gaveUp = l.gaveUp || m.Kind == kindFault && (l.peer != 0 || m.Rank == 0) || m.Kind == kindLost && l.peer != 0
	switch m.Kind {
	case kindFault:
		g.onFault(m)
	case kindLeft:
		g.onGone(l, m)
	case kindLost:
		if m.Rank != g.rank {
			g.onGone(l, m)
		} else if l.peer == 0 {
			g.lose(0, Loss{Why: "it gave this rank up for lost: " + m.Text})
		}
	case kindAsk:
		g.onAsk(l, m)
	case kindPoll:
		g.onPoll(l, m)
	case kindAnswer:
		g.onAnswer(l.peer, m)
	case kindAnswers:
		g.onAnswers(m)
	case kindPing:
		l.send(wire.Message{Kind: kindPong, ID: m.ID, Ranks: g.awaitedParts()})
	case kindPong:
		g.onPong(m)
	case kindPart:
		return g.onPart(l.peer, m.Data)
	case kindParts:
		g.onParts(m)
	case kindShrink:
		g.onShrink(l.peer, m)
	case kindSurvived:
		g.onSurvived(m)
	}
	return nil
}

// acceptable reports whether l's peer may send m, and whether m's ranks and lengths are within bounds.
func (g *Group) acceptable(l *link, m wire.Message) bool {
	outside := func(rank int) bool { return rank >= g.Size() }
	if outside(m.Rank) || slices.ContainsFunc(m.Ranks, outside) || len(m.Data) > MaxPayload {
		return false
	}
	fromCoordinator, toCoordinator := l.peer == 0, g.rank == 0
	switch m.Kind {
	case kindBeat, kindFault, kindAsk, kindPong:
		return true
	case kindLeft:
		return m.Rank == l.peer || fromCoordinator && m.Rank != g.rank
	case kindPoll:
		return len(m.Parts) == max(1, len(m.Ranks))
	case kindAnswer:
		return len(m.Data) <= MaxInfo
	case kindAnswers:
		return m.Rank+len(m.Parts) <= len(m.Ranks)
	case kindLost:
		return m.Rank != 0
	case kindSurvived:
		return fromCoordinator && ascending(m.Ranks)
	case kindParts:
		return fromCoordinator && (m.Code == 1 || len(m.Parts) == g.Size())
	case kindPing, kindPart, kindShrink:
		return toCoordinator
	}
	return false
}

func ascending(ranks []int) bool {
	for i := 1; i < len(ranks); i++ {
		if ranks[i-1] >= ranks[i] {
			return false
		}
	}
	return true
}

// relay, on the coordinator, passes a message about m.Rank to all the others.
func (g *Group) relay(m wire.Message) {
	if g.rank != 0 {
		return
	}
	frame := m.Encode()
	for peer, l := range g.routes {
		if peer != m.Rank {
			l.sendFrame(frame)
		}
	}
}

func (g *Group) onFault(m wire.Message) {
	if _, known := g.failed[m.Rank]; known || m.Rank == g.rank || g.isGone(m.Rank) {
		return
	}
	if g.rank == 0 {
		if g.faultKeys[m.Text] {
			return
		}
		g.faultKeys[m.Text] = true
	}
	g.failed[m.Rank] = m
	g.relay(m)
	g.emit(func(h Handler) {
		g.flushFailure()
		h.Failed(m.Rank, m.Data)
	})
}

// lose records this rank's own finding that a peer is dead. The coordinator takes its word for it, so that a route that only
// two ranks lack stops the others too, and Shrink leaves one of the two out.
func (g *Group) lose(rank int, loss Loss) {
	if g.closed {
		return
	}
	if rank != 0 && !g.isGone(rank) {
		g.routes[0].send(wire.Message{Kind: kindLost, Code: code(loss.Reacted), Rank: rank, Text: fmt.Sprintf("as rank %d sees it, %s", g.rank, loss.Why)})
	}
	g.onGone(nil, wire.Message{Kind: kindLost, Code: code(loss.Reacted), Rank: rank, Text: loss.Why})
}

// onGone takes a kindLeft or kindLost that came over l, or from this rank if l is nil.
func (g *Group) onGone(l *link, m wire.Message) {
	lost := m.Kind == kindLost
	// A final message on a direct link may overtake the result of an Exchange in which that rank took part.
	if l == nil || !l.direct() {
		g.exchange.block(m.Rank, lost)
	}
	defer g.wake()
	if g.isGone(m.Rank) {
		return
	}
	g.gone[m.Rank] = exitReason{lost: lost, why: m.Text}
	g.relay(m)
	if !lost {
		g.emit(func(h Handler) { h.Left(m.Rank, m.Data) })
	} else {
		g.emit(func(h Handler) {
			g.flushFailure()
			h.Lost(m.Rank, Loss{Why: m.Text, Reacted: m.Code == 1})
		})
		for other := range g.links {
			if other.peer == m.Rank && g.rank == 0 {
				other.finish(m.Encode()) // should it wake up, it learns why it is alone
			} else if other.peer == m.Rank {
				wire.Drop(other.conn)
			}
		}
	}
	g.decideShrink(false)
}
