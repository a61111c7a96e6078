package bond

import (
	"errors"
	"net"
	"time"

	"github.com/ccl/ccl/internal/control/tcpstate"
	"github.com/ccl/ccl/internal/control/wire"
)

const (
	// missedLimit is how many ticks a path may fail to work, while another does, before it is dropped.
	missedLimit = 3
	// closingLimit is the most ticks for which a closed Conn goes on delivering.
	closingLimit = 60
)

var errSilent = errors.New("it has stopped passing packets")

// health is what the ticks have shown. Like the heartbeats, they count no time for which this process was paused.
type health struct {
	state    tcpstate.State // the best of the paths at the last tick
	worked   bool           // some path has since the last Look
	quiet    int            // ticks in a row in which none did
	pathless int            // ticks since it last had a path
	closing  int            // ticks since Close
	unwell   chan struct{}  // is closed and replaced by hurry
	single   bool           // it had only one path at the last tick at which it had any
	lastErr  error          // of the latest path to end
	failures []failure      // not yet reported
}

// A failure is reported once another path has been seen to work after it. Otherwise it is only the peer that has gone.
type failure struct {
	far net.Addr
	err error
	old bool // a tick has begun since
}

func (c *Conn) test() {
	timer := time.NewTimer(c.cfg.Tick)
	defer timer.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-timer.C:
		}
		for _, f := range c.tick() {
			c.cfg.Report(f.far, f.err)
		}
		timer.Reset(c.cfg.Tick)
	}
}

// tick judges the paths, and returns what is to be reported.
func (c *Conn) tick() (news []failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var finder tcpstate.Finder
	var failing []*path
	abandoned := 0
	c.state = tcpstate.Stuck
	for _, p := range c.paths {
		if p.err != nil {
			continue
		}
		state := p.look(&finder)
		if state == tcpstate.Sound || state == tcpstate.StuckOneWay && c.state == tcpstate.Stuck {
			c.state = state
		}
		if state != tcpstate.Sound {
			failing = append(failing, p)
		} else if p.missed = 0; !p.reported {
			p.reported, news = true, append(news, failure{far: p.conn.RemoteAddr()})
		}
		if p.underWay < longChunk && time.Since(p.speed.lastAt) > c.cfg.Tick && c.inUse() {
			p.speed = speed{} // it may have been left out for a slowness that has passed
		}
	}
	if c.state == tcpstate.Sound {
		c.worked, c.quiet = true, 0
		news = append(c.confirm(), news...)
		for _, p := range failing {
			if p.missed++; p.missed >= missedLimit {
				news = append(news, failure{far: p.conn.RemoteAddr(), err: errSilent})
				c.abandon(p)
				abandoned++
			}
		}
	} else {
		c.quiet++
		c.hurry()
	}
	if len(c.paths) > 0 {
		c.single = len(c.paths)-abandoned == 1
	} else if c.pathless++; c.opened && c.pathless > missedLimit {
		c.end(c.lastErr)
	}
	if c.closed {
		if c.closing++; c.quiet > missedLimit || c.closing > closingLimit {
			c.end(net.ErrClosed)
		}
	}
	c.ping()
	return news
}

// hurry has the links that have no path tried again now.
func (c *Conn) hurry() {
	close(c.unwell)
	c.unwell = make(chan struct{})
}

// look says how p has fared in the last tick. The kernel also knows of trouble in the outgoing direction.
func (p *path) look(finder *tcpstate.Finder) tcpstate.State {
	state := tcpstate.Sound
	if p.socket != nil {
		state = p.socket.Look(finder)
	}
	if heard := p.heard.Swap(false); !heard && state == tcpstate.Sound {
		return tcpstate.Stuck
	}
	return state
}

// inUse reports whether long chunks were delivered in the last tick.
func (c *Conn) inUse() bool {
	for _, p := range c.paths {
		if time.Since(p.speed.lastAt) <= c.cfg.Tick {
			return true
		}
	}
	return false
}

// confirm returns the failures that a whole tick has followed, in which another path worked.
func (c *Conn) confirm() (confirmed []failure) {
	var later []failure
	for _, f := range c.failures {
		if f.old {
			confirmed = append(confirmed, f)
		} else {
			later = append(later, failure{f.far, f.err, true})
		}
	}
	c.failures = later
	return confirmed
}

// abandon drops p with what its socket still holds, which the kernel would otherwise try to send for minutes.
func (c *Conn) abandon(p *path) {
	if tcp, ok := wire.Socket(p.conn).(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it is closed either way
	}
	c.drop(p, errSilent)
}

// ping has a header sent on every path.
func (c *Conn) ping() {
	for _, p := range c.paths {
		if p.owes = true; c.closed {
			p.flags |= flagAnswer
		}
	}
	c.work.Broadcast()
}

// Look is that of a tcpstate.Socket. The Conn is sound if any of its paths has been since the last Look.
func (c *Conn) Look(*tcpstate.Finder) tcpstate.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	worked := c.worked
	switch c.worked = false; {
	case c.err != nil:
		return tcpstate.Closed
	case worked:
		return tcpstate.Sound
	}
	return c.state
}

// Starved reports whether no path worked in the last tick.
func (c *Conn) Starved() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.quiet > 0
}

// Shutdown ends the Conn, so that its reader sees the end.
func (c *Conn) Shutdown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(errSilent)
}
