// Package bond makes one connection of several TCP connections between two ranks, its paths, which run over different links.
//
// Bytes travel in numbered chunks. Short ones take the first path, and long ones whichever will deliver them soonest.
// The sender keeps each chunk until it is acknowledged, so when a path fails its chunks are sent again on another.
// A path counts as failed only while another works. If none does, the Conn waits, and its owner decides for how long.
package bond

import (
	"context"
	"net"
	"os"
	"sync"
	"time"
)

// Config is the same for all of a rank's Conns.
type Config struct {
	// Tick is how often each path is tested. Both ends need the same.
	Tick time.Duration
	// Report hears why a path to far has failed while the Conn goes on, or with a nil error that a new path works.
	Report func(far net.Addr, err error)
}

// Conn is a net.Conn. Its goroutines run until it is closed or its peer's end is.
type Conn struct {
	cfg           Config
	local, remote net.Addr
	ctx           context.Context // ends with end
	cancel        context.CancelFunc
	workers       sync.WaitGroup
	writeTurn     sync.Mutex

	mu      sync.Mutex
	changed sync.Cond // for Read and Write
	work    sync.Cond // for the paths' writers
	notify  func()
	paths   []*path // by order
	closed  bool    // by Close
	err     error   // why it has ended
	// opened says that the peer knows of this Conn. Until then it may give up one path and bring another.
	opened bool

	readBy, writeBy deadline
	sender
	receiver
	health
}

// New returns a Conn with no paths, which gives the addresses of like. The end that is called has not yet been opened.
func New(cfg Config, like net.Conn, opened bool) *Conn {
	c := &Conn{cfg: cfg, local: like.LocalAddr(), remote: like.RemoteAddr(), opened: opened, notify: func() {}}
	c.lastErr = errSilent
	c.changed.L, c.work.L = &c.mu, &c.mu
	c.held, c.unwell = map[uint64]*chunk{}, make(chan struct{})
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.workers.Go(c.test)
	return c
}

// Notify has wake called whenever TryRead or TryWrite may get further, until Close. It must not block or use c.
func (c *Conn) Notify(wake func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notify = wake
}

// signal tells those who read and write to look again. Like every unexported method that does not lock c.mu, it needs it held.
func (c *Conn) signal() {
	c.changed.Broadcast()
	c.notify()
}

// Close returns at once. What was written is still delivered, as long as the peer answers.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed, c.notify = true, func() {}
	c.readBy.stop()
	c.writeBy.stop()
	clear(c.held)
	c.signal()
	c.ping()
	if c.endIfDelivered(); c.quiet > missedLimit {
		c.end(net.ErrClosed)
	}
	return nil
}

// Wait waits, if c is closed, until it has delivered what it can and holds nothing more.
func (c *Conn) Wait() {
	c.mu.Lock()
	closed := c.closed
	c.mu.Unlock()
	if closed {
		c.workers.Wait()
	}
}

// Ended reports whether c carries nothing more.
func (c *Conn) Ended() bool { return c.ctx.Err() != nil }

// endIfDelivered ends a closed Conn whose peer has all its bytes. It tells the peer, some of whose paths may be silent.
func (c *Conn) endIfDelivered() {
	if !c.closed || c.err != nil || c.unacknowledged > 0 {
		return
	}
	c.err = net.ErrClosed
	c.cancel()
	for _, p := range c.paths {
		_ = p.conn.SetWriteDeadline(time.Now().Add(c.cfg.Tick)) // fails only if it is closed
	}
	c.work.Broadcast()
}

// end ends the Conn now. What has arrived can still be read.
func (c *Conn) end(err error) {
	if c.err == nil {
		c.err = err
	}
	c.cancel()
	for _, p := range c.paths {
		c.drop(p, err)
	}
	c.signal()
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadlines(t, &c.readBy, &c.writeBy) }

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readBy) }

// SetWriteDeadline implements net.Conn. As with TLS, nothing can be written after a Write that has timed out.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeBy) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	for _, d := range deadlines {
		d.stop()
		if d.at = t; !t.IsZero() {
			d.timer = time.AfterFunc(time.Until(t), func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.changed.Broadcast()
			})
		}
	}
	return nil
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *deadline) err() error {
	if !d.at.IsZero() && time.Until(d.at) <= 0 {
		return os.ErrDeadlineExceeded
	}
	return nil
}
