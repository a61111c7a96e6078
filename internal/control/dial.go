package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// Dial makes an authenticated connection to peer, which takes it from Accept with the same channel, then or later.
// The result is a *net.TCPConn with nothing read ahead, unless it is encrypted or a *bond.Conn. The caller closes it.
// Dial outlasts a short outage, and returns a *hal.PeerError if the peer is lost or has left.
// If the connection later stops passing packets, the handler hears of a loss.
func (g *Group) Dial(ctx context.Context, peer int, channel uint64) (net.Conn, error) {
	conn, err := g.dial(ctx, peer, forData, channel)
	g.watchData(peer, conn)
	return conn, err
}

// DialLocal is Dial over a socket that can carry descriptors, to a peer on the same host.
// Where there is no such socket the error wraps hal.ErrUnavailable.
func (g *Group) DialLocal(ctx context.Context, peer int, channel uint64) (*net.UnixConn, error) {
	if err := g.checkLocal(peer); err != nil {
		return nil, err
	}
	return asLocal(g.dial(ctx, peer, forLocal, channel))
}

func (g *Group) checkPeer(peer int) error {
	if !g.isPeer(peer) {
		return invalid("%d is not a peer of rank %d of %d", peer, g.rank, g.Size())
	}
	return nil
}

// checkLocal gives the same answer on both ranks.
func (g *Group) checkLocal(peer int) error {
	if err := g.checkPeer(peer); err != nil {
		return err
	}
	available := g.endpoints[peer].local != "" && g.endpoints[g.rank].local != "" || g.InProcess() && hasLocalSockets
	if !available || g.members[peer].Host != g.members[g.rank].Host {
		return fmt.Errorf("%w: ranks %d and %d share no local socket", hal.ErrUnavailable, g.rank, peer)
	}
	return nil
}

func asLocal(conn net.Conn, err error) (*net.UnixConn, error) {
	local, _ := conn.(*net.UnixConn)
	return local, err
}

func (g *Group) dial(ctx context.Context, peer int, why purpose, channel uint64) (net.Conn, error) {
	if err := g.checkPeer(peer); err != nil {
		return nil, err
	}
	attempt, release := g.untilGone(ctx, peer)
	defer release()
	stop := g.watchDial(peer)
	conn, err := g.connectWithRetries(attempt, peer, why, channel, 2*ticksToLose*g.tick())
	if stop(); err == nil || errors.Is(err, hal.ErrUnavailable) {
		return conn, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if isAbsence(err) {
		// The coordinator knows whether it left, died or is behind a firewall; without one, a direct link will tell.
		g.reportRoute(ctx, peer, fmt.Sprintf(routeRefused, err))
		g.linkDirectly(peer, true)
		_ = g.await(ctx, func() bool { return g.isGone(peer) || g.routes[peer] != nil && g.routes[peer].direct() })
	}
	switch {
	case g.closed:
		return nil, errClosed
	case g.isGone(peer):
		return nil, g.goneError(peer)
	case ctx.Err() != nil:
		return nil, blame(ctx.Err(), []int{peer}, "still connecting to rank %d%s", peer, g.at(peer))
	}
	return nil, blame(hal.ErrPeer, []int{peer}, "cannot connect to rank %d: %v", peer, err)
}

// at says where a peer listens, for a message.
func (g *Group) at(peer int) string {
	if g.InProcess() {
		return ""
	}
	return " at " + g.endpoints[peer].tcp.String()
}

// untilGone returns a context that also ends when peer is gone or the group closes. A final message may overtake the last
// bytes of a handshake that the peer completed, so one that comes later ends it only after a delay.
func (g *Group) untilGone(ctx context.Context, peer int) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.isGone(peer) {
		cancel()
		return ctx, cancel
	}
	g.wg.Go(func() {
		defer cancel()
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.await(ctx, func() bool { return g.isGone(peer) }) == nil {
			grace, stop := context.WithTimeout(ctx, flushTimeout)
			defer stop()
			_ = g.await(grace, func() bool { return g.gone[peer].lost })
		}
	})
	return ctx, cancel
}

// isAbsence reports whether err shows that the rank is no longer at its address.
func isAbsence(err error) bool {
	return isRefused(err) || isAny(err, errAbsent, errOtherUser, wire.ErrNotCCL, wire.ErrVersion, wire.ErrToken)
}

// connectWithRetries repeats connectOnce while the network may yet come back. One attempt counts for no more than its own
// timeout, so that a pause of this process does not use up the budget.
func (g *Group) connectWithRetries(ctx context.Context, peer int, why purpose, channel uint64, budget time.Duration) (net.Conn, error) {
	name := rand.Text()
	for retry := (backoff{}); ; {
		began := time.Now()
		conn, err := g.connectOnce(ctx, peer, why, channel, name)
		if err == nil || isAbsence(err) || errors.Is(err, hal.ErrUnavailable) {
			return conn, err
		}
		budget -= min(time.Since(began), connectTimeout)
		if retry.slept > budget || !retry.sleep(ctx) {
			return nil, err
		}
	}
}

// connectOnce makes one attempt to connect to peer's side of this group. If the result is a bond, it has that name,
// so that the peer does not take two attempts for two connections.
func (g *Group) connectOnce(ctx context.Context, peer int, why purpose, channel uint64, name string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request := &requestMsg{Purpose: why, Rank: g.rank, Channel: channel, Group: g.id}
	if g.InProcess() && why != forData && why != forLocal {
		return g.connectInProcess(g.endpoints[peer].node, request)
	}
	if g.bonded(peer) {
		return g.connectBond(ctx, peer, request, name)
	}
	return g.connectAt(ctx, peer, g.endpoints[peer], why, request)
}

// connectAt makes a socket that suits why, and sends request in its handshake.
func (g *Group) connectAt(ctx context.Context, peer int, to endpoint, why purpose, request *requestMsg) (net.Conn, error) {
	conn, err := g.openSocket(ctx, to, why)
	if isOutOfFiles(err) {
		return nil, fmt.Errorf("%w: %w", hal.ErrUnavailable, explainOutOfFiles(err))
	}
	if err != nil {
		return nil, err
	}
	if err := checkUser(conn); err != nil {
		wire.Drop(conn)
		return nil, err
	}
	return handshake(ctx, conn, g.node.cfg.Token, g.encrypts(peer, why), request)
}

func (g *Group) openSocket(ctx context.Context, to endpoint, why purpose) (net.Conn, error) {
	network, address := "unix", to.local
	if why != forLocal {
		addr := to.tcp.Addr()
		if addr.Zone() != "" { // a zone has meaning only on its own host
			addr = addr.WithZone(g.node.addr.Zone())
		}
		network, address = "tcp", netip.AddrPortFrom(addr, to.tcp.Port()).String()
	}
	if to.node != nil {
		var err error
		if address, err = to.node.listenOnDemand(ctx, network); err != nil {
			return nil, err
		}
	}
	// A route that returns is not left to TCP's backoff.
	ctx, cancel := context.WithTimeout(ctx, max(ticksPerProbe*g.tick(), time.Second))
	defer cancel()
	if why == forData {
		return dialWith(ctx, network, address, 0)
	}
	return dialSocket(ctx, network, address)
}

// encrypts reports whether a connection with peer uses TLS. One over a local socket never does.
func (g *Group) encrypts(peer int, why purpose) bool {
	cfg := &g.node.cfg
	return cfg.Encrypt && why != forLocal && (cfg.EncryptLocal || g.members[peer].Host != g.members[g.rank].Host)
}
