package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// A linkAttempt is this rank's attempt at a direct link.
type linkAttempt struct {
	needed bool // failure means that the peer is lost; otherwise only a poll wanted it
	failed bool // it could not be made
	absent bool // the peer is no longer at its address
}

// LinkDirectly keeps a direct link to peer, for when the coordinator has gone or the route to peer is in doubt. The
// link carries heartbeats, that rank's fault and final message, and polls. If it cannot be made, the peer is lost.
// It never blocks, and does nothing if there is a link already.
//
// A rank whose process ended after the coordinator had left can no longer say that it left in good order, and is
// reported lost. So without a coordinator, link only to the ranks that are being waited for.
func (g *Group) LinkDirectly(peer int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.linkDirectly(peer, true)
}

func (g *Group) linkDirectly(peer int, needed bool) {
	if g.closed || !g.isPeer(peer) || peer == g.coordinator || g.coordinates() || g.isGone(peer) || g.routes[peer] != nil {
		return
	}
	w := g.attempts[peer]
	if w != nil && (!w.failed || w.needed || !needed) {
		w.needed = w.needed || needed
		return
	}
	w = &linkAttempt{needed: needed}
	g.attempts[peer] = w
	g.wg.Go(func() { g.makeLink(peer, w) })
}

func (g *Group) makeLink(peer int, w *linkAttempt) {
	ctx, release := g.untilGone(g.ctx, peer)
	defer release()
	// Two halves, so that one pause of this process cannot use up all the time.
	var conn net.Conn
	var err error
	for range 2 {
		half := ticksToLose / 2 * g.tick()
		attempt, cancel := context.WithTimeout(ctx, half)
		conn, err = g.connectWithRetries(attempt, peer, forDirect, 0, ticksToLose*g.tick())
		cancel()
		if err == nil || isAbsence(err) {
			break
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	trouble, alone := routeDropped, Loss{Why: g.noHeartbeat(peer)}
	switch {
	case err == nil:
		g.attach(peer, conn).sendFrame(heartbeatFrame)
		return
	case errors.Is(err, hal.ErrUnavailable): // this rank's own trouble says nothing about the peer
		g.node.cfg.Logger.Warn("ccl: cannot make a direct link to a peer", "peer", peer, "error", err)
		delete(g.attempts, peer)
		return
	case isAbsence(err):
		w.absent, trouble = true, fmt.Sprintf(routeRefused, err)
		alone = Loss{Reacted: true,
			Why: fmt.Sprintf("it no longer answers%s: it has exited or closed the communicator, or a firewall rejects the connection", g.at(peer))}
	}
	w.failed = true
	g.wake()
	if w.needed {
		g.loseRoute(peer, trouble, alone)
	}
}

// acceptDirect takes a direct link that peer made. It is one only from peer's first message on: until then peer may
// abandon it without a final message, which must not look like a death.
func (g *Group) acceptDirect(peer int, conn net.Conn) (kept bool) {
	first, err := g.readOne(g.ctx, conn)
	g.mu.Lock()
	last := g.lastFrames
	if kept = err == nil && !g.closed && !g.isGone(peer); kept {
		if l := g.attach(peer, conn); g.handle(l, first) != nil {
			wire.Drop(conn)
		}
	}
	g.mu.Unlock()
	if last != nil {
		sendFinal(conn, last)
	}
	return kept
}

// sendFinal is sendLast over a direct link, whose peer has things to say too and closes once it has read the final message.
func sendFinal(conn net.Conn, frames []byte) {
	sendLast(conn, frames)
	_, _ = io.Copy(io.Discard, conn)
}
