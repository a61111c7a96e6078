package control

import (
	"context"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// stray connects and sends some bytes, or none.
func stray(t *testing.T, address, says string) net.Conn {
	conn, err := dialSocket(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, says)
	require.NoError(t, err)
	return conn
}

// requireDropped waits for less than handshakeTimeout, which would drop any connection.
func requireDropped(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetDeadline(time.Now().Add(handshakeTimeout/2)))
	_, err := io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestStraysDelayNobodyAndAreBounded(t *testing.T) {
	t.Parallel()
	flood := func(address string) (dropped []net.Conn) {
		dropped = append(dropped, stray(t, address, ""))
		for range sparePending + 2 {
			stray(t, address, "GOC")
		}
		return append(dropped, stray(t, address, "GET / HTTP/1.1\r\n\r\n"))
	}
	rendezvous, ctx := hold(t), within(t, handshakeTimeout/2)
	groups := leaveLater(t, all(t, 2, func(rank int) (*Group, error) {
		if rank == 1 {
			for _, conn := range flood(rendezvous.addr()) {
				requireDropped(t, conn)
			}
			requireDropped(t, sendHello(t, rendezvous.addr(), &helloMsg{Protocol: protocol, Rank: 2, Size: 2}))
		}
		return Join(ctx, rendezvous, rank, 2, Config{Logger: quiet})
	}))
	for _, conn := range flood(groups[1].endpoints[1].tcp.String()) {
		requireDropped(t, conn)
	}
	conn, err := groups[0].Dial(ctx, 1, 0)
	require.NoError(t, err)
	_ = conn.Close()
}

func TestARanksPortAdmitsOnlyItsPeers(t *testing.T) {
	t.Parallel()
	g := joinAt(t, hold(t), configs(2, secured))[1]
	try := func(token string, encrypt bool, request *requestMsg) error {
		_, err := handshake(t.Context(), stray(t, g.endpoints[1].tcp.String(), ""), token, encrypt, request)
		return err
	}
	good := &requestMsg{Purpose: forData, Group: g.ID()}
	require.NoError(t, try("secret", true, good))
	require.ErrorIs(t, try("guess", true, good), wire.ErrToken)
	require.ErrorIs(t, try("secret", false, good), errAbsent, "in the clear from another host")
	for why, request := range map[string]*requestMsg{
		"another group":   {Purpose: forData, Group: newID()},
		"no such rank":    {Purpose: forData, Group: g.ID(), Rank: 2},
		"local over TCP":  {Purpose: forLocal, Group: g.ID()},
		"no such purpose": {Purpose: forReset + 1, Group: g.ID()},
	} {
		assert.ErrorIs(t, try("secret", true, request), errAbsent, why)
	}
}

// exhausted is a listener of a process that has no descriptors left, while out is set.
type exhausted struct {
	net.Listener
	out *atomic.Bool
}

func (l exhausted) Accept() (net.Conn, error) {
	if l.out.Load() {
		return nil, os.NewSyscallError("accept", syscall.EMFILE)
	}
	return l.Listener.Accept()
}

func assertOutOfFiles(t *testing.T, err error) {
	t.Helper()
	assert.ErrorIs(t, err, hal.ErrUnavailable)
	assert.ErrorContains(t, err, "ulimit -n")
}

func TestARankThatCannotAcceptSaysSoAndRecovers(t *testing.T) {
	t.Parallel()
	groups, err := Local(configs(2))
	require.NoError(t, err)
	g, ctx := leaveLater(t, groups)[0], within(t, testTimeout)
	l := exhausted{hold(t).l, new(atomic.Bool)}
	l.out.Store(true)
	g.node.listeners["tcp"] = l
	g.node.open()

	_, err = g.Accept(ctx, 1, 0)
	assertOutOfFiles(t, err)
	_, err = g.Sub(ctx, 1, []int{0, 1})
	assertOutOfFiles(t, err)
	_, err = groups[1].Sub(ctx, 1, []int{0, 1})
	requireBlames(t, err, hal.ErrPeer, []int{0})

	l.out.Store(false)
	near, err := groups[1].Dial(ctx, 0, 0)
	require.NoError(t, err)
	defer near.Close()
	far, err := g.Accept(ctx, 1, 0)
	require.NoError(t, err)
	defer far.Close()
	_, err = g.Accept(within(t, time.Millisecond), 1, 0)
	require.ErrorIs(t, err, context.DeadlineExceeded, "a failure that is over")
}

func TestRankZeroCannotAcceptWhileJoining(t *testing.T) {
	t.Parallel()
	l := exhausted{hold(t).l, new(atomic.Bool)}
	_, errs := each(2, func(rank int) (*Group, error) {
		if rank == 0 {
			return Join(within(t, testTimeout), held{l}, 0, 3, Config{})
		}
		conn := sendHello(t, l.Addr().String(), helloOf(t, 1, 3))
		l.out.Store(true)
		if wake, err := dialSocket(t.Context(), "tcp", l.Addr().String()); err == nil { // ends an Accept that has begun
			defer wake.Close()
		}
		return nil, refusalOn(conn)
	})
	assertOutOfFiles(t, errs[0])
	requireBlames(t, errs[1], hal.ErrPeer, []int{0}, "rank 0 gave up joining", "ulimit -n")
}

func TestLocalListensOnlyOnceDialled(t *testing.T) {
	groups, err := Local(configs(3))
	require.NoError(t, err)
	leaveLater(t, groups)
	conn, err := groups[0].Dial(t.Context(), 1, 0)
	require.NoError(t, err)
	_ = conn.Close()
	assert.Empty(t, groups[0].node.listeners)
	_, err = handshake(t.Context(), stray(t, conn.RemoteAddr().String(), ""), "", false, &requestMsg{Purpose: forData, Group: groups[0].ID()})
	require.ErrorIs(t, err, wire.ErrToken)
	groups[1].Leave(nil)
	_, err = groups[1].node.listeners["tcp"].Accept()
	require.ErrorIs(t, err, net.ErrClosed)
}
