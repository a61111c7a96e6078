package control

import (
	"net"
	"time"

	"github.com/ccl/ccl/internal/control/bond"
	"github.com/ccl/ccl/internal/control/tcpstate"
	"github.com/ccl/ccl/internal/control/wire"
)

// ticksToFinish is how long the last bytes of a peer that has left may fail to come.
const ticksToFinish = 18

// A watch follows a connection that carries no heartbeats, because it is still being made or is for data.
// Each tick in which it is stuck counts as a silent one does on a link.
type watch struct {
	peer     int
	socket   followed // nil while the connection is being made
	liveness liveness
}

// followed is a *tcpstate.Socket or a *bond.Conn.
type followed interface {
	Look(*tcpstate.Finder) tcpstate.State
	Starved() bool
	Shutdown()
}

// watchDial watches the making of a connection to peer, until stop is called.
func (g *Group) watchDial(peer int) (stop func()) {
	w := &watch{peer: peer}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches[w] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.watches, w)
	}
}

// watchData keeps firewalls from forgetting an idle data connection, and watches it for as long as it is open.
func (g *Group) watchData(peer int, conn net.Conn) {
	if g.InProcess() {
		return
	}
	w := &watch{peer: peer}
	switch conn := wire.Socket(conn).(type) {
	case *bond.Conn:
		w.socket = conn
	case *net.TCPConn:
		_ = conn.SetKeepAliveConfig(keepAlive(g.node.cfg.Heartbeat)) // the connection works without it
		if socket := tcpstate.Follow(conn); socket != nil {
			w.socket = socket
		}
	}
	if w.socket != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.watches[w] = struct{}{}
	}
}

// keepAlive probes every tick, as far as systems allow that. It gives up after two heartbeats, and so only where no watch has.
func keepAlive(heartbeat time.Duration) net.KeepAliveConfig {
	const maxProbes = 127
	every := min(max(heartbeat/ticksPerHeartbeat, time.Second), 30*time.Second).Truncate(time.Second)
	perHeartbeat := int(min(heartbeat/every, maxProbes))
	return net.KeepAliveConfig{Enable: true, Idle: every, Interval: every, Count: min(max(2*perHeartbeat-1, perHeartbeat+3), maxProbes)}
}

func (g *Group) checkWatches() {
	var finder tcpstate.Finder
	for w := range g.watches {
		state := tcpstate.Stuck
		if w.socket != nil {
			state = w.socket.Look(&finder)
		}
		switch {
		case state == tcpstate.Closed, g.gone[w.peer].lost:
			delete(g.watches, w)
		case g.isGone(w.peer):
			w.checkLeftBehind()
		case g.countTick(w.peer, &w.liveness, state == tcpstate.Sound):
			delete(g.watches, w)
			g.loseStuck(w.peer, w.liveness, state == tcpstate.StuckOneWay || w.socket == nil && g.encrypts(w.peer, forData))
		}
	}
}

// checkLeftBehind ends a connection whose peer has left, and whose last bytes are not arriving. Whoever reads it then fails.
func (w *watch) checkLeftBehind() {
	if w.socket == nil {
		return
	}
	if w.liveness.advance(!w.socket.Starved()); w.liveness.silent >= ticksToFinish {
		w.socket.Shutdown()
	}
}

// loseStuck gives up on a connection that has moved nothing for too long. large says that only large packets are missing.
func (g *Group) loseStuck(peer int, p liveness, large bool) {
	trouble := routeDropped
	if p.reached() && large {
		trouble = routeTooSmall
	} else if p.reached() {
		trouble = routeStalled
	}
	alone := g.cutFrom(peer, trouble).withBothAlive()
	if !p.reached() {
		alone = Loss{Why: g.noHeartbeat(peer)}
	}
	g.wg.Go(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.loseRoute(peer, trouble, alone)
	})
}
