package control

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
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
	answer   func(net.Conn) (*wire.Caller, error)
	capacity int
	logger   *slog.Logger
	serve    serveFunc
	failing  func(error) // is called, again and again, while accepting has been failing for acceptTimeout

	ctx           context.Context // ends with close
	cancel        context.CancelFunc
	wg            sync.WaitGroup
	lastRejection atomic.Pointer[error] // of a handshake that looked like a misconfigured rank's

	mu      sync.Mutex
	pending list.List // of net.Conn, oldest first
}

// A serveFunc takes the request of a caller that has proved the token, and reports whether it kept the connection.
// Before keeping it, it calls admit, which ends the connection's time as a pending one and reports whether it is open.
type serveFunc func(c *wire.Caller, request *requestMsg, admit func() bool) (kept bool)

func newAcceptor(l net.Listener, cfg Config, size int, serve serveFunc, failing func(error)) *acceptor {
	answer := func(conn net.Conn) (*wire.Caller, error) { return wire.Answer(conn, cfg.Token) }
	return &acceptor{listener: l, answer: answer, capacity: size + sparePending, logger: cfg.Logger, serve: serve, failing: failing}
}

// open starts to accept, and returns a.
func (a *acceptor) open() *acceptor {
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.wg.Go(a.accept)
	return a
}

func (a *acceptor) accept() {
	for retry := (backoff{}); ; {
		conn, err := a.listener.Accept()
		if err == nil {
			retry = backoff{}
			a.add(conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) || !retry.sleep(a.ctx) {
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
	if a.ctx.Err() != nil {
		wire.Drop(conn)
		return
	}
	if a.pending.Len() >= a.capacity {
		a.dropOldest()
	}
	place := a.pending.PushBack(conn)
	admit := func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.pending.Remove(place)
		return conn.SetDeadline(time.Time{}) == nil // fails if it was dropped
	}
	a.wg.Go(func() {
		if !a.authenticate(conn, admit) {
			admit()
			wire.Drop(conn)
		}
	})
}

func (a *acceptor) dropOldest() {
	if conn, ok := a.pending.Remove(a.pending.Front()).(net.Conn); ok {
		wire.Drop(conn)
	}
}

func (a *acceptor) authenticate(conn net.Conn, admit func() bool) (kept bool) {
	var caller *wire.Caller
	err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), checkUser(conn))
	if err == nil {
		caller, err = a.answer(conn)
	}
	if err == nil {
		m, _ := codec.Decode(caller.Request, MaxSize)
		request, isRequest := m.(*requestMsg)
		return isRequest && a.serve(caller, request, admit)
	}
	if isAny(err, wire.ErrToken, wire.ErrVersion) {
		a.noteRejection(conn, err)
	} else {
		a.logger.Debug("ccl: dropped a stray connection", "from", conn.RemoteAddr(), "error", err)
	}
	return false
}

// noteRejection remembers why a rank was turned away, and logs the first.
func (a *acceptor) noteRejection(conn net.Conn, err error) {
	if a.lastRejection.Swap(&err) == nil {
		a.logger.Warn("ccl: turned a connection away", "from", conn.RemoteAddr(), "error", err)
	}
}

// close frees the port and drops the pending connections. It does not wait for serve; a.wg does.
func (a *acceptor) close() {
	a.cancel()
	_ = a.listener.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.pending.Len() > 0 {
		a.dropOldest()
	}
}
