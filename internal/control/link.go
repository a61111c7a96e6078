package control

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

const (
	// flushTimeout bounds the writing of a link's last frames.
	flushTimeout = 5 * time.Second
	// lingerTimeout bounds the wait for the peer to close after them. Closing first, with a heartbeat unread, would
	// send a reset that may destroy them.
	lingerTimeout = time.Second
	// resetProbeTimeout bounds the question whether the peer of a link that was reset is alive.
	resetProbeTimeout = 500 * time.Millisecond
	// failureFlushTimeout bounds flushFailure.
	failureFlushTimeout = 100 * time.Millisecond
)

// A link carries one group's control messages between two ranks. Sending never blocks. Only the reader decides that
// a link is broken, since a final message may still be waiting to be read when a write fails.
type link struct {
	group *Group
	peer  int
	conn  net.Conn
	heard atomic.Bool // bytes came since the last tick

	writeMu  sync.Mutex // held while writing
	writeErr error

	// Guarded by group.mu.
	queue    [][]byte
	writing  bool
	finished bool // nothing more may be queued
	silent   bool // a poll went unanswered, and nothing has come since
	gaveUp   bool // the peer has told of a failure
	liveness liveness
}

// form starts the star's links, which conns holds by peer.
func (g *Group) form(conns map[int]net.Conn, first []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for peer, conn := range conns {
		if g.world == nil && g.bonded(peer) && !g.closed {
			g.attach(peer, g.bondRendezvous(peer, conn, first))
		} else if l := g.attach(peer, conn); l != nil && first != nil {
			l.sendFrame(first)
		}
	}
	if !g.closed && !g.InProcess() && g.Size() > 1 {
		g.wg.Go(g.sendHeartbeats)
	}
	close(g.formed)
}

// attach makes a link of conn. If the group has closed it closes conn and returns nil.
func (g *Group) attach(peer int, conn net.Conn) *link {
	if g.closed {
		wire.Drop(conn)
		return nil
	}
	l := &link{group: g, peer: peer, conn: conn}
	g.links[l] = struct{}{}
	if g.routes[peer] == nil {
		g.routes[peer] = l
	}
	if g.fault != nil {
		l.sendFrame(g.fault)
	}
	g.wg.Go(l.read)
	g.wake()
	return l
}

// direct reports whether the link is outside the star.
func (l *link) direct() bool { return !l.toCoordinator() && !l.group.coordinates() }

func (l *link) toCoordinator() bool { return l.peer == l.group.coordinator }

// send queues m, or acts on it at once if it is for this rank. A nil link discards it.
func (l *link) send(m wire.Message) {
	if l != nil && l.peer == l.group.rank && !l.group.closed {
		_ = l.group.handle(l, m) // a rank's own messages are well formed
		return
	}
	l.sendFrame(codec.Encode(m))
}

func (l *link) sendFrame(frame []byte) {
	if l == nil || l.finished || l.group.closed {
		return
	}
	l.queue = append(l.queue, frame)
	if !l.writing {
		l.writing = true
		l.group.writers++
		l.group.wg.Go(l.write)
	}
}

// finish queues the last frame. The link ends when the peer has read it and closed, or on a timeout.
func (l *link) finish(frame []byte) {
	if l.finished {
		return
	}
	l.sendFrame(frame)
	l.finished = true
	if !l.group.InProcess() { // there the peer always reads, and a pipe holds nothing for it
		_ = l.conn.SetDeadline(time.Now().Add(flushTimeout))
	}
}

func (l *link) write() {
	g := l.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(l.queue) > 0 {
		frames := net.Buffers(l.queue)
		l.queue = nil
		g.mu.Unlock()
		l.writeMu.Lock()
		_, err := frames.WriteTo(l.conn)
		l.writeErr = err
		l.writeMu.Unlock()
		g.mu.Lock()
		if err != nil {
			l.queue, l.finished = nil, true
		}
	}
	l.writing = false
	if g.writers--; g.writers == 0 {
		g.wake()
	}
	if l.finished && !g.InProcess() && (g.closed || g.isGone(l.peer)) {
		_ = l.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	}
}

// flush waits until what is queued is with the kernel, which delivers it even if the process exits next.
// That takes no time unless a peer has stopped reading.
func (g *Group) flush(limit time.Duration) {
	if g.writers > 0 {
		ctx, cancel := context.WithTimeout(g.ctx, limit)
		defer cancel()
		_ = g.await(ctx, func() bool { return g.writers == 0 })
	}
}

// flushFailure is flush before a failure is reported, which a program may well answer by exiting.
func (g *Group) flushFailure() {
	if !g.InProcess() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.flush(failureFlushTimeout)
	}
}

// Read notes that the peer is alive, even in the middle of a long frame.
func (l *link) Read(p []byte) (int, error) {
	n, err := l.conn.Read(p)
	if n > 0 {
		l.heard.Store(true)
	}
	return n, err
}

func (l *link) read() {
	g := l.group
	limit := maxFrame
	if l.toCoordinator() {
		limit = coordinatorFrameLimit(g.Size())
	}
	r := bufio.NewReaderSize(l, 512)
	var err error
	for err == nil {
		var m wire.Message
		if m, err = readMessage(r, limit, g.Size()); err != nil {
			break
		}
		g.mu.Lock()
		if !g.closed {
			err = g.handle(l, m)
		}
		g.mu.Unlock()
		left, _ := m.(*leftMsg)
		lost, _ := m.(*lostMsg)
		if err == nil && (left != nil && left.Rank == l.peer || lost != nil && lost.Rank == g.rank && l.toCoordinator()) {
			break // the peer's last message, which closing acknowledges
		}
	}
	wire.Drop(l.conn)
	err = l.causeOfEnd(err)

	// A firewall resets a connection as a killed process does, but then the peer still answers.
	alive := !l.direct() && isReset(err) && (g.probe(l.peer, forReset, resetProbeTimeout) || g.aliveInWorld(l.peer))

	g.mu.Lock()
	defer g.mu.Unlock()
	l.finished = true
	delete(g.links, l)
	if g.routes[l.peer] == l {
		delete(g.routes, l.peer)
	}
	switch loss := (Loss{Why: describeBreak(err), Reacted: l.gaveUp}); {
	case l.direct():
		g.loseRoute(l.peer, routeReset, loss)
	case alive:
		g.loseReset(l.peer)
	case isReset(err) && g.members[l.peer].Host != g.members[g.rank].Host:
		loss.Why += fmt.Sprintf(", or when a firewall resets every connection to it%s", g.at(l.peer))
		fallthrough
	default:
		g.lose(l.peer, loss)
	}
}

// causeOfEnd returns why a link has ended, given its reader's error if any. Its connection has been closed.
// The kernel reports a reset to one call only. If that was a write, the reader has seen what looks like an orderly end.
func (l *link) causeOfEnd(readErr error) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if isAny(readErr, io.EOF, io.ErrUnexpectedEOF) && isReset(l.writeErr) {
		return l.writeErr
	}
	return cmp.Or(readErr, io.EOF)
}

const whyClosed = "its connection ended without a goodbye, as when a process is killed, crashes or exits without Close"

func describeBreak(err error) string {
	if isAny(err, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe) || isReset(err) {
		return whyClosed
	}
	return fmt.Sprintf("its connection failed: %v", err)
}

// sendLast writes the only frames that a connection will carry. The caller closes it.
func sendLast(conn net.Conn, frames []byte) {
	if conn.SetDeadline(time.Now().Add(lingerTimeout)) == nil {
		_, _ = conn.Write(frames) // a peer that does not take them learns enough from the close
	}
}
