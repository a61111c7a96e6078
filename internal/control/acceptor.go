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
	// handshakeTimeout is how long a connection may take to say who it is.
	handshakeTimeout = 30 * time.Second
	// acceptTimeout is how long accepting may fail before those who wait for a connection are told.
	acceptTimeout = time.Second
	// sparePending is how many unidentified connections a listener keeps beyond one for each rank.
	sparePending = 128
)

var errOtherUser = errors.New("the other end of the local socket is another user's")

// An acceptor serves one listener. Each connection is pending, with its own goroutine, until it has said who it is.
// When there are too many the oldest is dropped, so silent ones cannot keep a rank out.
type acceptor struct {
	listener net.Listener
	token    string
	capacity int
	logger   *slog.Logger
	// serve takes a caller that proved the token, and reports whether it kept the connection. Before keeping it,
	// serve calls admit, which ends its time as a pending one and reports whether the connection is still open.
	serve func(c *wire.Caller, admit func() bool) (kept bool)

	// failing hears, again and again, while accepting has been failing for acceptTimeout.
	failing func(error)

	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu        sync.Mutex
	pending   list.List // of *pendingConn, oldest first
	closed    bool
	rejection error // the last handshake that looked like a misconfigured rank's
}

type pendingConn struct {
	conn    net.Conn
	dropped bool
}

func newAcceptor(l net.Listener, cfg Config, size int, serve func(*wire.Caller, func() bool) bool, failing func(error)) *acceptor {
	return &acceptor{listener: l, token: cfg.Token, capacity: size + sparePending, logger: cfg.Logger, serve: serve, failing: failing}
}

// open starts to accept, and returns a.
func (a *acceptor) open() *acceptor {
	ctx, cancel := context.WithCancel(context.Background())
	a.cancel = cancel
	a.wg.Go(func() { a.accept(ctx) })
	return a
}

func (a *acceptor) accept(ctx context.Context) {
	for retry := (backoff{}); ; {
		conn, err := a.listener.Accept()
		if err == nil {
			retry = backoff{}
			a.add(conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) || !retry.sleep(ctx) {
			return
		}
		if retry.slept >= acceptTimeout {
			a.failing(fmt.Errorf("%w: cannot accept a connection: %w", hal.ErrUnavailable, explainOutOfFiles(err)))
		}
	}
}

func (a *acceptor) add(conn net.Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		wire.Drop(conn)
		return
	}
	if a.pending.Len() >= a.capacity {
		a.dropOldest()
	}
	p := &pendingConn{conn: conn}
	place := a.pending.PushBack(p)
	admit := func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.pending.Remove(place)
		return !p.dropped && conn.SetDeadline(time.Time{}) == nil
	}
	a.wg.Go(func() {
		if !a.authenticate(conn, admit) {
			admit()
			wire.Drop(conn)
		}
	})
}

func (a *acceptor) dropOldest() {
	if p, ok := a.pending.Remove(a.pending.Front()).(*pendingConn); ok {
		p.dropped = true
		wire.Drop(p.conn)
	}
}

func (a *acceptor) authenticate(conn net.Conn, admit func() bool) (kept bool) {
	var caller *wire.Caller
	err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), checkUser(conn))
	if err == nil {
		caller, err = wire.Answer(conn, a.token)
	}
	if err == nil {
		return a.serve(caller, admit)
	}
	if errors.Is(err, wire.ErrToken) || errors.Is(err, wire.ErrVersion) {
		a.noteRejection(conn, err)
	} else {
		a.logger.Debug("ccl: dropped a stray connection", "from", conn.RemoteAddr(), "error", err)
	}
	return false
}

// noteRejection remembers why a rank was turned away, and logs the first.
func (a *acceptor) noteRejection(conn net.Conn, err error) {
	a.mu.Lock()
	first := a.rejection == nil
	a.rejection = err
	a.mu.Unlock()
	if first {
		a.logger.Warn("ccl: turned a connection away", "from", conn.RemoteAddr(), "error", err)
	}
}

func (a *acceptor) lastRejection() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.rejection
}

// close frees the port and drops the pending connections. It does not wait for serve; a.wg does.
func (a *acceptor) close() {
	a.cancel()
	_ = a.listener.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	for a.pending.Len() > 0 {
		a.dropOldest()
	}
}
