package control

import (
	"context"
	"fmt"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

// Silence is counted in ticks of a tenth of Config.Heartbeat, not read off a clock, so time during which this
// process was itself paused counts against nobody.
//
// After an outage TCP may wait as long again before it retransmits. So a silent peer is also probed with fresh
// connections, which have no backoff, and one that answers is given time for the old connection to resume. An outage
// of 10 ticks shows as at most 12 silent ones, which leaves two for a probe to get through.
const (
	ticksPerHeartbeat = 10
	ticksToProbe      = 5
	ticksPerProbe     = 3
	ticksToLose       = 14
	ticksToCut        = 15 // the silence of one connection that is forgiven while probes are answered at once
	ticksToResume     = 40 // the longest silence that outages can excuse
)

// liveness is what is known of whether a connection and its peer are alive.
type liveness struct {
	silent    int // ticks since the connection last moved
	unreached int // ticks since that, or since a probe was answered
	outage    int // the silent tick at which an outage was last seen to end
}

// advance counts one tick and says what to do about the peer.
func (p *liveness) advance(heard bool) (probe, lost bool) {
	if heard {
		*p = liveness{}
	}
	p.silent++
	p.unreached++
	return p.unreached >= ticksToProbe, !p.reached() || p.silent >= min(max(2*p.outage+4, ticksToCut), ticksToResume)
}

// answered notes that a probe got through. An outage has ended if the first was late, or if a later one had failed.
func (p *liveness) answered() {
	if first := p.unreached == p.silent; first && p.unreached > ticksToProbe+1 || p.unreached > ticksToProbe+ticksPerProbe {
		p.outage = p.silent
	}
	p.unreached = 0
}

// reached reports whether the peer has lately given any sign of life.
func (p *liveness) reached() bool { return p.unreached < ticksToLose }

func (g *Group) tick() time.Duration {
	return max(g.node.cfg.Heartbeat/ticksPerHeartbeat, time.Millisecond)
}

var heartbeatFrame = codec.Encode(&heartbeatMsg{})

func (g *Group) sendHeartbeats() {
	timer := time.NewTimer(g.tick())
	defer timer.Stop()
	for {
		select {
		case <-g.ctx.Done():
			return
		case <-timer.C:
			timer.Reset(g.tick())
		}
		g.mu.Lock()
		for l := range g.links {
			if !g.closed && !g.isGone(l.peer) {
				g.checkLiveness(l)
			}
		}
		if !g.closed {
			g.checkWatches()
		}
		g.mu.Unlock()
	}
}

func (g *Group) checkLiveness(l *link) {
	if !l.writing {
		l.sendFrame(heartbeatFrame)
	}
	switch {
	case !g.countTick(l.peer, &l.liveness, l.heard.Swap(false)):
	case l.direct():
		g.loseStuck(l.peer, l.liveness, false)
		l.liveness = liveness{} // not to be reported again at once
	case l.liveness.reached():
		g.lose(l.peer, g.cutFrom(l.peer, routeStalled).withBothAlive())
	default:
		g.loseSilent(l.peer)
	}
}

func (g *Group) noHeartbeat(peer int) string {
	return fmt.Sprintf("no heartbeat for more than %v: the process%s is frozen, its host or the network is down, or a firewall drops its packets",
		g.node.cfg.Heartbeat, g.at(peer))
}

// countTick advances p, probes peer if that is due, and reports whether the connection is to be given up.
func (g *Group) countTick(peer int, p *liveness, heard bool) (lost bool) {
	probe, lost := p.advance(heard)
	if probe && !lost {
		g.wg.Go(func() {
			if g.probe(peer, forProbe, ticksPerProbe*g.tick()) {
				g.mu.Lock()
				defer g.mu.Unlock()
				p.answered()
			}
		})
	}
	return lost
}

// probe reports whether peer answers a new connection.
func (g *Group) probe(peer int, why purpose, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(g.ctx, limit)
	defer cancel()
	conn, err := g.connectOnce(ctx, peer, why, 0, "")
	if err == nil {
		wire.Drop(conn)
	}
	return err == nil
}
