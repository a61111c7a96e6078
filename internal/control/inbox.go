package control

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// maxQueued is how many connections from one peer may wait for Accept.
const maxQueued = 1024

// An inbox holds connections from their handshake until they are accepted.
type inbox struct {
	queued   map[slot][]net.Conn
	arriving map[slot]int      // handshakes whose reply is being sent
	held     map[int]int       // queued and arriving connections, by peer
	refused  map[subKey][]byte // for the child groups that could not be made, the refusal
}

type slot struct {
	subKey
	peer int
}

type subKey struct {
	purpose purpose
	channel uint64
}

func (b *inbox) take(s slot) net.Conn {
	conns := b.queued[s]
	if len(conns) == 0 {
		return nil
	}
	if b.queued[s] = conns[1:]; len(conns) == 1 {
		delete(b.queued, s)
	}
	b.held[s.peer]--
	return conns[0]
}

func (b *inbox) clear() {
	for s, conns := range b.queued {
		for _, conn := range conns {
			wire.Drop(conn)
		}
		delete(b.queued, s)
	}
}

// receiveConn ends the handshake of a connection to this group, and reports whether it kept the connection.
func (g *Group) receiveConn(request *requestMsg, conn net.Conn, encrypted bool, reply func(frame []byte) bool) (kept bool) {
	select {
	case <-g.formed:
	case <-g.ctx.Done():
	}
	peer := request.Rank
	_, isLocal := conn.(*net.UnixConn)
	switch {
	case !g.isPeer(peer), g.encrypts(peer, request.Purpose) && !encrypted, isLocal != (request.Purpose == forLocal):
	case request.Purpose == forProbe && g.ctx.Err() == nil:
		reply(okFrame)
		return false
	case request.Purpose == forReset && g.takeReset(peer):
		reply(okFrame)
		return false
	case request.Purpose == forDirect && peer != g.coordinator && !g.coordinates():
		return reply(okFrame) && g.acceptDirect(peer, conn)
	case request.Purpose >= forData && request.Purpose <= forShrink:
		return g.enqueue(slot{subKey{request.Purpose, request.Channel}, peer}, conn, reply)
	}
	reply(refusalFrame)
	return false
}

// enqueue keeps conn for accept. The connection counts as arriving before the peer hears that it is made, so the peer's
// final message cannot overtake it.
func (g *Group) enqueue(s slot, conn net.Conn, reply func(frame []byte) bool) (kept bool) {
	b := &g.inbox
	g.mu.Lock()
	if g.closed || b.held[s.peer] >= maxQueued {
		g.mu.Unlock()
		if g.ctx.Err() != nil {
			reply(refusalFrame)
		}
		return false // otherwise the peer tries again
	}
	b.arriving[s]++
	b.held[s.peer]++
	g.mu.Unlock()

	replied := reply(okFrame)

	g.mu.Lock()
	if b.arriving[s]--; b.arriving[s] == 0 {
		delete(b.arriving, s)
	}
	refused := b.refused[s.subKey]
	if kept = replied && !g.closed && refused == nil; kept {
		b.queued[s] = append(b.queued[s], conn)
	} else {
		b.held[s.peer]--
	}
	g.wake()
	g.mu.Unlock()
	if replied && refused != nil {
		sendLast(conn, refused)
	}
	return kept
}

// Accept returns the next connection that peer made with Dial on this channel, even if peer has gone since.
// If there is none and peer is lost or has left, it returns a *hal.PeerError. The caller closes the connection.
func (g *Group) Accept(ctx context.Context, peer int, channel uint64) (net.Conn, error) {
	conn, err := g.accept(ctx, slot{subKey{forData, channel}, peer})
	g.watchData(peer, conn)
	return conn, err
}

// AcceptLocal is Accept for DialLocal.
func (g *Group) AcceptLocal(ctx context.Context, peer int, channel uint64) (*net.UnixConn, error) {
	if err := g.checkLocal(peer); err != nil {
		return nil, err
	}
	return asLocal(g.accept(ctx, slot{subKey{forLocal, channel}, peer}))
}

func (g *Group) accept(ctx context.Context, s slot) (conn net.Conn, err error) {
	if err := g.checkPeer(s.peer); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	err = g.awaitConns(ctx, func() bool {
		conn = g.inbox.take(s)
		return conn != nil || g.neverComing(s)
	})
	switch {
	case conn != nil:
		return conn, nil
	case err == nil:
		return nil, g.goneError(s.peer)
	case errors.Is(err, errClosed), errors.Is(err, hal.ErrUnavailable):
		return nil, err
	}
	return nil, blame(err, []int{s.peer}, "rank %d has not connected", s.peer)
}

// AwaitGone waits until one of these ranks is lost or has left, and returns a *hal.PeerError that says which.
// It returns another error if ctx ends or the group closes first.
func (g *Group) AwaitGone(ctx context.Context, ranks []int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var first int
	err := g.await(ctx, func() bool {
		first = slices.IndexFunc(ranks, func(rank int) bool { return g.isPeer(rank) && g.neverComing(slot{peer: rank}) })
		return first >= 0
	})
	if err != nil {
		return err
	}
	return g.goneError(ranks[first])
}

// awaitConns is await for connections. It also ends if this rank proves unable to accept any.
func (g *Group) awaitConns(ctx context.Context, done func() bool) error {
	earlier, arrived := g.acceptErr, false
	err := g.await(ctx, func() bool {
		arrived = done()
		return arrived || !errors.Is(g.acceptErr, earlier)
	})
	if err == nil && !arrived {
		return g.acceptErr
	}
	return err
}

// neverComing reports whether an empty slot will stay so. Without a coordinator it makes sure that it will come to know.
func (g *Group) neverComing(s slot) bool {
	if g.inbox.arriving[s] > 0 {
		return false
	}
	if g.isGone(g.coordinator) {
		g.linkDirectly(s.peer, true)
	}
	return g.isGone(s.peer)
}

// readOne reads a message from a connection that is not yet a link. After an error, only write to it.
func (g *Group) readOne(ctx context.Context, conn net.Conn) (wire.Message, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	m, err := readMessage(conn, maxFrame, g.Size())
	if !stop() {
		<-interrupted
		err = ctx.Err()
	}
	return m, err
}
