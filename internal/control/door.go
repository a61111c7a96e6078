package control

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

const (
	// doorTimeout is how long a connection may take to say who it is.
	doorTimeout = 30 * time.Second
	// acceptTimeout is how long accepting may fail before those who wait for a connection are told.
	acceptTimeout = time.Second
	// spareVisitors is how many unidentified connections a listener keeps beyond one for each rank.
	spareVisitors = 128
)

var errOtherUser = errors.New("the other end of the local socket is another user's")

// A door serves one listener. Each connection is a visitor, with its own goroutine, until it has said who it is.
// When there are too many visitors the oldest is dropped, so silent ones cannot keep a rank out.
type door struct {
	listener net.Listener
	token    string
	capacity int
	logger   *slog.Logger
	// serve takes a caller that proved the token, and reports whether it kept the connection. Before keeping it,
	// serve calls admit, which ends the visit and reports whether the connection is still open.
	serve func(c *wire.Caller, admit func() bool) (kept bool)

	// stuck hears, again and again, while accepting has been failing for acceptTimeout.
	stuck func(error)

	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu       sync.Mutex
	visitors list.List // of *visitor, oldest first
	closed   bool
	misfit   error // the last handshake that looked like a misconfigured rank's
}

type visitor struct {
	conn    net.Conn
	dropped bool
}

func newDoor(l net.Listener, cfg Config, size int, serve func(*wire.Caller, func() bool) bool, stuck func(error)) *door {
	return &door{listener: l, token: cfg.Token, capacity: size + spareVisitors, logger: cfg.Logger, serve: serve, stuck: stuck}
}

// open starts to accept, and returns d.
func (d *door) open() *door {
	ctx, cancel := context.WithCancel(context.Background())
	d.cancel = cancel
	d.wg.Go(func() { d.accept(ctx) })
	return d
}

func (d *door) accept(ctx context.Context) {
	for retry := (backoff{}); ; {
		conn, err := d.listener.Accept()
		if err == nil {
			retry = backoff{}
			d.enter(conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) || !retry.sleep(ctx) {
			return
		}
		if retry.slept >= acceptTimeout {
			d.stuck(fmt.Errorf("%w: cannot accept a connection: %w", hal.ErrUnavailable, explainOutOfFiles(err)))
		}
	}
}

func (d *door) enter(conn net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		wire.Drop(conn)
		return
	}
	if d.visitors.Len() >= d.capacity {
		d.dropOldest()
	}
	v := &visitor{conn: conn}
	place := d.visitors.PushBack(v)
	admit := func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.visitors.Remove(place)
		return !v.dropped && conn.SetDeadline(time.Time{}) == nil
	}
	d.wg.Go(func() {
		if !d.visit(conn, admit) {
			admit()
			wire.Drop(conn)
		}
	})
}

func (d *door) dropOldest() {
	if v, ok := d.visitors.Remove(d.visitors.Front()).(*visitor); ok {
		v.dropped = true
		wire.Drop(v.conn)
	}
}

func (d *door) visit(conn net.Conn, admit func() bool) (kept bool) {
	var caller *wire.Caller
	err := errors.Join(conn.SetDeadline(time.Now().Add(doorTimeout)), checkUser(conn))
	if err == nil {
		caller, err = wire.Answer(conn, d.token)
	}
	if err == nil {
		return d.serve(caller, admit)
	}
	if errors.Is(err, wire.ErrToken) || errors.Is(err, wire.ErrVersion) {
		d.noteMisfit(conn, err)
	} else {
		d.logger.Debug("ccl: dropped a stray connection", "from", conn.RemoteAddr(), "error", err)
	}
	return false
}

// noteMisfit remembers why a rank was turned away, and logs the first.
func (d *door) noteMisfit(conn net.Conn, err error) {
	d.mu.Lock()
	first := d.misfit == nil
	d.misfit = err
	d.mu.Unlock()
	if first {
		d.logger.Warn("ccl: turned a connection away", "from", conn.RemoteAddr(), "error", err)
	}
}

func (d *door) lastMisfit() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.misfit
}

// shut frees the port and drops the visitors. It does not wait for serve; d.wg does.
func (d *door) shut() {
	d.cancel()
	_ = d.listener.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for d.visitors.Len() > 0 {
		d.dropOldest()
	}
}
