package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control/wire"
)

// maxAhead is how many parts the coordinator holds for one rank. Only Exchanges that it gave up make more than one.
const maxAhead = 16

type exchangeState struct {
	begun, ended uint64   // Exchanges so far
	result       [][]byte // of the last that ended

	// Once a rank has gone, no further Exchange can end. A lost one is a better cause than one that left.
	blocked, blockedByLoss bool
	blocker                int

	parts map[int][][]byte // on the coordinator: by rank, oldest first
}

func (e *exchangeState) block(rank int, lost bool) {
	if !e.blocked || lost && !e.blockedByLoss {
		e.blocked, e.blockedByLoss, e.blocker = true, lost, rank
	}
}

// Exchange gives every rank the bytes of every rank, up to MaxPayload each. All ranks must call it.
// If a rank is lost or has left, or ctx ends first, the error is a *hal.PeerError.
func (g *Group) Exchange(ctx context.Context, mine []byte) ([][]byte, error) {
	if len(mine) > MaxPayload {
		return nil, invalid("%d bytes to exchange, and the limit is %d", len(mine), MaxPayload)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	e := &g.exchange
	e.begun++
	if !g.coordinates() {
		g.routes[g.coordinator].send(&partMsg{mine})
	} else if err := g.onPart(g.rank, slices.Clone(mine)); err != nil {
		return nil, err
	}
	err := g.await(ctx, func() bool { return e.ended == e.begun || e.blocked })
	if err != nil && !errors.Is(err, errClosed) {
		err = g.lateError(ctx, err)
	}
	switch {
	case e.ended == e.begun:
		result := e.result
		e.result = nil
		if g.coordinates() && !g.InProcess() {
			g.flush(lingerTimeout)
		}
		if result == nil {
			return nil, invalid("the ranks' parts of an exchange exceed %d bytes together", wire.MaxFrame)
		}
		return result, nil
	case err != nil:
		return nil, err
	}
	return nil, g.goneError(e.blocker)
}

// lateError adds the ranks that an Exchange waits for to a context's error.
func (g *Group) lateError(ctx context.Context, err error) error {
	late := g.awaitedParts()
	if !g.coordinates() {
		if !errors.Is(err, context.DeadlineExceeded) {
			return blame(err, nil, "waiting for the other ranks")
		}
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), SilenceLimit)
		defer cancel()
		late = []int{g.coordinator}
		if pong := g.ping(brief, g.coordinator); pong != nil {
			late = pong.Awaited
		}
	}
	return blame(err, late, "waiting for %s", call.Ranks(late))
}

func (g *Group) awaitedParts() []int {
	if len(g.exchange.parts) == 0 {
		return nil
	}
	return ranksWhere(g.Size(), func(rank int) bool { return g.exchange.parts[rank] == nil })
}

func (g *Group) onPart(rank int, part []byte) error {
	e := &g.exchange
	if e.blocked {
		return nil
	}
	if len(e.parts[rank]) == maxAhead {
		return fmt.Errorf("%w: rank %d is %d exchanges ahead of the others", wire.ErrMalformed, rank, maxAhead)
	}
	if e.parts[rank] = append(e.parts[rank], part); len(e.parts) < g.Size() {
		return nil
	}
	m := &partsMsg{make([][]byte, g.Size())}
	total := int64(maxFrame)
	for rank, queue := range e.parts {
		m.Parts[rank] = queue[0]
		total += int64(len(queue[0]))
		if e.parts[rank] = queue[1:]; len(queue) == 1 {
			delete(e.parts, rank)
		}
	}
	if total > wire.MaxFrame {
		m.Parts = nil
	}
	g.relay(m, g.rank)
	g.routes[g.rank].send(m)
	return nil
}
