package bond

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl/internal/control/tcpstate"
	"github.com/ccl/ccl/internal/control/wire"
)

// A path is one connection, with a goroutine for each direction.
type path struct {
	conn   net.Conn
	order  int
	socket *tcpstate.Socket // nil where the system does not tell
	heard  atomic.Bool      // bytes came since the last tick
	ended  chan struct{}

	// Guarded by Conn.mu.
	err      error // why it was dropped
	writeErr error
	opened   bool // the peer has used it
	reported bool // as working
	missed   int  // ticks in a row in which it did not work and another did

	busy    bool   // someone is writing
	writing *chunk // what, unless it is only a header
	header  [headerSize]byte
	owes    bool // a header is due
	flags   byte // for the next header

	sent                  []*chunk // and not acknowledged
	underWay              int      // their bytes
	settled, acknowledged uint32   // chunks released, and those that may be
	asked                 uint32   // chunks that the latest question covers
	received              uint32
	speed                 speed
}

func (p *path) usable() bool { return p.err == nil && p.writeErr == nil }

// Read notes that the path works, even in the middle of a chunk.
func (p *path) Read(b []byte) (int, error) {
	n, err := p.conn.Read(b)
	if n > 0 {
		p.heard.Store(true)
	}
	return n, err
}

// Add takes over conn as a path. Short writes take the path of the lowest order. A preface is written before all else,
// for a peer that reads it before it makes its own Conn.
func (c *Conn) Add(conn net.Conn, order int, preface []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(conn, order, preface)
}

func (c *Conn) add(conn net.Conn, order int, preface []byte) (ended <-chan struct{}) {
	if c.err != nil {
		wire.Drop(conn)
		return c.ctx.Done()
	}
	p := &path{conn: conn, order: order, ended: make(chan struct{}), owes: true, busy: true}
	if tcp, ok := wire.Socket(conn).(*net.TCPConn); ok {
		p.socket = tcpstate.Follow(tcp)
		tune(tcp)
	}
	c.paths, c.pathless = append(c.paths, p), 0
	slices.SortStableFunc(c.paths, func(a, b *path) int { return a.order - b.order })
	c.workers.Go(func() {
		var reader sync.WaitGroup
		reader.Go(func() {
			err := c.receive(p)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.drop(p, err)
		})
		if preface != nil {
			_, _ = conn.Write(preface) // if this fails, so does the next
		}
		c.send(p)
		reader.Wait()
		close(p.ended)
	})
	return p.ended
}

// send is p's writer. It removes p when that has failed or c has ended.
func (c *Conn) send(p *path) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p.busy = false; p.err == nil || p.busy; {
		if p.busy || p.writeErr != nil && c.err == nil {
			c.work.Wait()
		} else if c.err != nil {
			p.flags = flagEnd
			c.transmit(p, nil)
			c.drop(p, c.err)
		} else if k := c.take(p); k != nil || p.owes {
			c.transmit(p, k)
		} else {
			c.work.Wait()
		}
	}
	// The kernel reports a reset to one call only. If that was a write, the reader has seen what looks like an orderly end.
	if p.writeErr != nil && !errors.Is(p.writeErr, net.ErrClosed) && (errors.Is(p.err, io.EOF) || errors.Is(p.err, io.ErrUnexpectedEOF)) {
		p.err = p.writeErr
	}
	c.paths = slices.DeleteFunc(c.paths, func(other *path) bool { return other == p })
	c.pending, c.pendingBytes = append(c.pending, p.sent...), c.pendingBytes+p.underWay
	slices.SortFunc(c.pending, func(a, b *chunk) int { return cmp.Compare(a.offset, b.offset) })
	if p.opened && p.missed < missedLimit {
		c.failures = append(c.failures, failure{far: p.conn.RemoteAddr(), err: p.err})
	}
	c.work.Broadcast()
	if c.lastErr = p.err; len(c.paths) > 0 || !c.opened {
		return
	}
	// Paths that end together mean that the peer has gone. If one is reset alone, another link may have come back.
	if c.single && !errors.Is(p.err, io.EOF) && !errors.Is(p.err, wire.ErrMalformed) {
		c.hurry()
	} else {
		c.end(p.err)
	}
}

// drop closes p's socket, which ends its goroutines.
func (c *Conn) drop(p *path, err error) {
	if p.err == nil {
		p.err = err
		wire.Drop(p.conn)
		c.work.Broadcast()
	}
}

// maxPause is the most ticks between attempts on a link that keeps failing. Each path that it loses stalls the Conn.
const maxPause = 64

// Keep has a path to far made with dial, unless first is one, and made again whenever it has failed.
func (c *Conn) Keep(far net.Addr, order int, first net.Conn, dial func(context.Context) (net.Conn, error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ended <-chan struct{}
	if first != nil {
		ended = c.add(first, order, nil)
	}
	if c.err != nil {
		return
	}
	c.workers.Go(func() {
		for pause := 1; ; pause = min(2*pause, maxPause) {
			if ended != nil {
				began := time.Now()
				if <-ended; time.Since(began) > maxPause*c.cfg.Tick {
					pause = 1
				}
			}
			if (ended != nil || pause > 1) && !c.pause(time.Duration(pause)*c.cfg.Tick) {
				return
			}
			conn, err := dial(c.ctx)
			c.mu.Lock()
			if ended = nil; err == nil {
				ended = c.add(conn, order, nil)
			} else {
				c.failures = append(c.failures, failure{far: far, err: err})
			}
			c.mu.Unlock()
		}
	})
}

// pause waits for that long, or until no path works. It reports whether c goes on.
func (c *Conn) pause(d time.Duration) bool {
	c.mu.Lock()
	unwell := c.unwell
	c.mu.Unlock()
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-unwell:
	case <-c.ctx.Done():
	}
	return !c.Ended()
}
