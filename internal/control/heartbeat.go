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
	ticksToLose       = 14
	ticksToResume     = 40 // the longest silence that answered probes can excuse
)

// liveness is what is known of whether a link's peer is alive.
type liveness struct {
	silent    int // ticks since bytes came on the link
	unreached int // ticks since that, or since a probe was answered
}

// advance counts one tick and says what to do about the peer.
func (p *liveness) advance(heard bool) (probe, lost bool) {
	if heard {
		*p = liveness{}
	}
	p.silent++
	p.unreached++
	return p.unreached >= ticksToProbe, p.unreached >= ticksToLose || p.silent >= ticksToResume
}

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
		g.mu.Unlock()
	}
}

func (g *Group) checkLiveness(l *link) {
	if !l.writing {
		l.sendFrame(heartbeatFrame)
	}
	switch probe, lost := l.liveness.advance(l.heard.Swap(false)); {
	case lost:
		g.lose(l.peer, Loss{Why: fmt.Sprintf("no heartbeat for more than %v: the process is frozen, or its host or the network is down",
			g.node.cfg.Heartbeat)})
	case probe:
		g.wg.Go(func() { g.probe(l) })
	}
}

func (g *Group) probe(l *link) {
	ctx, cancel := context.WithTimeout(g.ctx, 3*g.tick())
	defer cancel()
	conn, err := g.connectOnce(ctx, l.peer, forProbe, 0)
	if err != nil {
		return
	}
	wire.Drop(conn)
	g.mu.Lock()
	defer g.mu.Unlock()
	l.liveness.unreached = 0
}
