package control

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
			requireDropped(t, sendHello(t, rendezvous.addr(), wire.Message{Kind: kindHello, Code: protocol, Rank: 1, ID: 2}))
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
	try := func(token string, encrypt bool, request wire.Message) (uint8, error) {
		_, reply, err := handshake(t.Context(), stray(t, g.endpoints[1].tcp.String(), ""), token, encrypt, request)
		return reply.Kind, err
	}
	good := wire.Message{Kind: kindData, Text: g.ID()}
	kind, err := try("secret", true, good)
	require.NoError(t, err)
	require.Equal(t, kindOK, kind)

	_, err = try("guess", true, good)
	require.ErrorIs(t, err, wire.ErrToken)
	kind, _ = try("secret", false, good)
	assert.Equal(t, kindRefusal, kind, "in the clear from another host")
	for why, request := range map[string]wire.Message{
		"another group":  {Kind: kindData, Text: newID()},
		"no such rank":   {Kind: kindData, Text: g.ID(), Rank: 2},
		"local over TCP": {Kind: kindLocal, Text: g.ID()},
		"no request":     {Kind: kindBeat, Text: g.ID()},
	} {
		kind, _ = try("secret", true, request)
		assert.Equal(t, kindRefusal, kind, why)
	}
}

func TestLocalListensOnlyOnceDialled(t *testing.T) {
	groups, err := Local(configs(3))
	require.NoError(t, err)
	leaveLater(t, groups)
	conn, err := groups[0].Dial(t.Context(), 1, 0)
	require.NoError(t, err)
	_ = conn.Close()
	assert.Empty(t, groups[0].node.listeners)
	_, _, err = handshake(t.Context(), stray(t, conn.RemoteAddr().String(), ""), "", false, wire.Message{Kind: kindData, Text: groups[0].ID()})
	require.ErrorIs(t, err, wire.ErrToken)
	groups[1].Leave(nil)
	_, err = groups[1].node.listeners["tcp"].Accept()
	require.ErrorIs(t, err, net.ErrClosed)
}
