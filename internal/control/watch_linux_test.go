package control

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

const watchHeartbeat = 2 * time.Second

// connectedPair returns a job of three, and the two ends of a data connection from rank 1 to rank 2.
func connectedPair(t *testing.T) (groups []*Group, near, far *net.TCPConn) {
	t.Parallel()
	groups = joinAt(t, hold(t), configs(3, func(_ int, c *Config) { c.Heartbeat = watchHeartbeat }))
	dialled, err := groups[1].Dial(within(t, testTimeout), 2, 0)
	require.NoError(t, err)
	accepted, err := groups[2].Accept(within(t, testTimeout), 1, 0)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = dialled.Close()
		_ = accepted.Close()
	})
	return groups, dialled.(*net.TCPConn), accepted.(*net.TCPConn)
}

// dropOver has the kernel drop the packets for conn that are longer than size.
func dropOver(t *testing.T, conn *net.TCPConn, size uint32) {
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: size, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 30},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
	}))
	require.NoError(t, err)
}

func TestADataConnectionIsWatchedOnAnotherDescriptor(t *testing.T) {
	groups, near, far := connectedPair(t)
	moved, err := near.File()
	require.NoError(t, err)
	defer moved.Close()
	require.NoError(t, near.Close())
	dropOver(t, far, 500)
	_, err = moved.Write(make([]byte, 1000))
	require.NoError(t, err)
	listen(groups)[0].expect(t, "lost 2: both ranks are alive, but the connection from rank 1 at 127.* to rank 2 at 127.*MTU")
}

func TestAPeerThatIsSlowToReadLosesNothing(t *testing.T) {
	groups, near, far := connectedPair(t)
	logs := listen(groups)
	for _, conn := range []net.Conn{near, far} {
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(watchHeartbeat)))
		_, err := conn.Write(make([]byte, 64<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	requireExchanges(t, groups)
	for _, l := range logs {
		assert.Empty(t, l.events)
	}
}

func TestTheLastBytesOfARankThatHasLeftAreNotAwaitedForEver(t *testing.T) {
	groups, near, far := connectedPair(t)
	dropOver(t, far, 500)
	_, err := near.Write(make([]byte, 1000))
	require.NoError(t, err)
	groups[1].Leave(nil)
	require.NoError(t, far.SetDeadline(time.Now().Add(testTimeout)))
	_, err = far.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

func TestARefusedConnectionToOrFromTheCoordinator(t *testing.T) {
	t.Parallel()
	for closed := range 2 {
		groups := joinAt(t, hold(t), configs(2))
		logs := listen(groups)
		groups[closed].node.mu.Lock()
		groups[closed].node.close()
		groups[closed].node.mu.Unlock()
		_, err := groups[1-closed].Dial(within(t, testTimeout), closed, 0)
		requireBlames(t, err, hal.ErrPeer, []int{closed}, "firewall", groups[0].endpoints[closed].tcp.String())
		logs[0].expect(t, "lost 1: both ranks are alive")
		logs[1].expect(t, "lost 0: both ranks are alive")
	}
}

func TestADirectLinkThatIsDroppedCallsNoRankDead(t *testing.T) {
	groups, _, _ := connectedPair(t)
	logs := listen(groups)
	g := groups[1]
	g.LinkDirectly(2)
	g.mu.Lock()
	require.NoError(t, g.await(within(t, testTimeout), func() bool { return g.routes[2] != nil }))
	conn := g.routes[2].conn.(*net.TCPConn)
	g.mu.Unlock()
	dropOver(t, conn, 0)
	for _, l := range logs {
		l.expect(t, "lost [12]: both ranks are alive, .* at 127.*firewall")
	}
}
