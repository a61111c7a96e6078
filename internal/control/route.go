package control

import (
	"context"
	"fmt"
)

// A rank whose connection to a peer fails cannot tell whether the peer or the route is at fault, so it tells the
// coordinator. If the peer has gone or is frozen, the coordinator's own link shows that. If the peer answers, the route is
// cut. One of the two ranks is then given up, so that all ranks stop and Shrink makes a group that can work.

// What may have happened to a connection, and the likely cause.
const (
	openPorts     = "; open the ranks' ports (GOCCL_PORTS), or choose another network (GOCCL_SOCKET_IFNAME)"
	routeRefused  = "is refused (%v): the likely cause is a firewall" + openPorts
	routeDropped  = "gets no answer: the likely cause is a firewall that drops packets, or a link that is down" + openPorts
	routeReset    = "was reset: the likely cause is a firewall or NAT between the hosts"
	routeStalled  = "has stopped, although new ones can be made: the likely cause is a firewall or NAT that has dropped or forgotten it, or an MTU that is too large"
	routeTooSmall = "loses large packets while small ones pass: the likely cause is an MTU that is too large for the path, or a firewall that drops them"
)

// cutFrom describes trouble with the connection to peer. Ranks have their world numbers, as the text reaches other groups.
func (g *Group) cutFrom(peer int, trouble string) Loss {
	name := func(rank int) string {
		if world := g.members[rank].WorldRank; world != rank {
			return fmt.Sprintf("world rank %d%s", world, g.at(rank))
		}
		return fmt.Sprintf("rank %d%s", rank, g.at(rank))
	}
	return Loss{Why: fmt.Sprintf("the connection from %s to %s %s", name(g.rank), name(peer), trouble), Cut: []int{g.rank, peer}}
}

const bothAlive = "both ranks are alive, but "

func (l Loss) withBothAlive() Loss {
	l.Why = bothAlive + l.Why
	return l
}

// reportRoute tells the coordinator of trouble with the connection to peer. It waits until peer or the coordinator is gone.
func (g *Group) reportRoute(ctx context.Context, peer int, trouble string) {
	decided := func() bool { return g.isGone(peer) || g.isGone(g.coordinator) }
	if !decided() {
		g.routes[g.coordinator].send(&cutMsg{peer, g.cutFrom(peer, trouble).Why})
		_ = g.await(ctx, decided)
	}
}

// onCut, on the coordinator, acts on a rank's reportRoute.
func (g *Group) onCut(from int, m *cutMsg) {
	loss := Loss{Why: m.Why, Cut: []int{from, m.Peer}}.withBothAlive()
	if m.Peer == g.rank {
		g.lose(from, loss)
		return
	}
	g.ifAlive(m.Peer, func() {
		if !g.isGone(from) {
			g.lose(m.Peer, loss)
		}
	})
}

// ifAlive, on the coordinator, calls then once rank has answered.
func (g *Group) ifAlive(rank int, then func()) {
	g.wg.Go(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.ping(g.ctx, rank) != nil {
			then()
		}
	})
}

// aliveInWorld reports whether the first group shows a peer on another host to be alive. Its links go to the rendezvous's
// port, which a firewall may pass while it stops those of every later group. The caller does not hold g.mu.
func (g *Group) aliveInWorld(peer int) bool {
	w, rank := g.world, g.members[peer].WorldRank
	if !g.mayAskWorld(peer) {
		return false
	}
	ctx, cancel := context.WithTimeout(g.ctx, SilenceLimit)
	defer cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	id, r := w.newRequest()
	defer delete(w.requests, id)
	w.routes[w.coordinator].send(&vouchMsg{id, rank})
	_ = w.await(ctx, func() bool { return r.pong != nil || w.isGone(rank) || w.isGone(w.coordinator) })
	return r.pong != nil
}

func (g *Group) mayAskWorld(peer int) bool {
	return g.world != nil && g.members[peer].Host != g.members[g.rank].Host
}

// loseSilent loses a peer in the star that neither speaks nor answers probes.
func (g *Group) loseSilent(peer int) {
	loss := Loss{Why: g.noHeartbeat(peer)}
	if !g.mayAskWorld(peer) {
		g.lose(peer, loss)
		return
	}
	g.wg.Go(func() {
		if g.aliveInWorld(peer) {
			loss = g.cutFrom(peer, routeDropped).withBothAlive()
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lose(peer, loss)
	})
}

// onGivenUp takes the news, from l's peer, that this rank is the end of a cut route that was given up. The handler hears
// only of the other end, since the ranks that this one loses from now on are merely leaving it behind.
func (g *Group) onGivenUp(l *link, loss Loss) {
	g.lose(loss.Cut[0]+loss.Cut[1]-g.rank, loss)
	g.givenUp = true
	g.lose(l.peer, loss)
}

// loseRoute loses a peer whose connection has failed. alone is what to make of that if there is no coordinator to ask.
func (g *Group) loseRoute(peer int, trouble string, alone Loss) {
	if g.reportRoute(g.ctx, peer, trouble); !g.isGone(peer) {
		g.lose(peer, alone)
	}
}

// loseReset loses a live peer whose link in the star was reset.
func (g *Group) loseReset(peer int) { g.lose(peer, g.cutFrom(peer, routeReset).withBothAlive()) }

// takeReset is loseReset at peer's word. It reports false if this rank may have ended the link itself.
func (g *Group) takeReset(peer int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.loseReset(peer)
	return !g.closed && len(g.gone[peer].Cut) > 0
}
