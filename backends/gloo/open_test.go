//go:build gloo && cgo

package gloo_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/gloo"
	"github.com/ccl/ccl/hal"
)

var home = netip.MustParseAddr("127.0.0.2")

// group is as much of a hal.Group as the backend uses.
type group struct {
	hal.Group
	rank  int
	addr  netip.Addr
	links []net.Conn
	err   error
}

func (g group) Rank() int                                   { return g.rank }
func (g group) Size() int                                   { return len(g.links) }
func (g group) Addr() netip.Addr                            { return g.addr }
func (g group) Connect(context.Context) ([]net.Conn, error) { return g.links, g.err }

func open(t *testing.T, g group) (hal.Conn, error) {
	return gloo.New().Open(t.Context(), hal.Config{Group: g})
}

// mustOpen opens one rank, until the test ends.
func mustOpen(t *testing.T, rank int, links []net.Conn) hal.Conn {
	conn, err := open(t, group{rank: rank, addr: home, links: links})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return conn
}

// A linkKind presents a socket as Group.Connect may.
type linkKind func(net.Conn) net.Conn

func plain(c net.Conn) net.Conn  { return c }
func opaque(c net.Conn) net.Conn { return struct{ net.Conn }{c} } // as an encrypted link is

var linkKinds = map[string]linkKind{"plain": plain, "opaque": opaque}

func onEachLink(t *testing.T, name string, test func(*testing.T, linkKind)) {
	for kindName, kind := range linkKinds {
		t.Run(name+","+kindName, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// socketPair returns the ends of a TCP connection, which last until the test ends at most.
func socketPair(t *testing.T) (near, far *net.TCPConn) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(home, 0)))
	require.NoError(t, err)
	defer l.Close()
	near, err = net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	far, err = l.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	return near, far
}

// mesh returns each rank's links.
func mesh(t *testing.T, size int, kind linkKind) [][]net.Conn {
	links := make([][]net.Conn, size)
	for rank := range size {
		links[rank] = make([]net.Conn, size)
		for peer := range rank {
			near, far := socketPair(t)
			links[rank][peer], links[peer][rank] = kind(near), kind(far)
		}
	}
	return links
}

// connect opens all the ranks of a group, until the test ends.
func connect(t *testing.T, size int, kind linkKind) (conns []hal.Conn) {
	for rank, links := range mesh(t, size, kind) {
		conns = append(conns, mustOpen(t, rank, links))
	}
	return conns
}

// boundTo returns descriptor fd's IPv4 address, or the zero value.
func boundTo(fd int) netip.AddrPort {
	name, _ := unix.Getsockname(fd)
	if v4, ok := name.(*unix.SockaddrInet4); ok && v4.Port != 0 {
		return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), uint16(v4.Port))
	}
	return netip.AddrPort{}
}

// listensAt returns where descriptor fd listens for IPv4, if it does. Another thread may bind, close or reuse
// the descriptor meanwhile, so the address counts only if it is the same before and after.
func listensAt(fd int) (netip.AddrPort, bool) {
	at := boundTo(fd)
	accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	return at, at.IsValid() && accepts != 0 && boundTo(fd) == at
}

func TestNothingListensOrIsInheritedOnceOpen(t *testing.T) {
	for _, tc := range []struct {
		kind    linkKind
		sockets int
	}{{plain, 6}, {opaque, 18}} {
		before, sockets := descriptors(t), 0
		connect(t, 3, tc.kind)
		for name, target := range descriptors(t) {
			if fd, _ := strconv.Atoi(name); before[name] != target && target[0] == 's' {
				sockets++
				_, listens := listensAt(fd)
				assert.False(t, listens)
				flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
				require.NoError(t, err)
				assert.NotZero(t, flags&unix.FD_CLOEXEC)
			}
		}
		assert.Equal(t, tc.sockets, sockets)
	}
}

// A caller sends rubbish to every port on which this process is seen to listen, while jobs join.
func TestStrayCallersDisturbNoJoin(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	defer caller.Wait()
	defer stop()
	seen := map[netip.AddrPort]bool{}
	caller.Go(func() {
		for fd := 0; ctx.Err() == nil; fd = (fd + 1) % 128 {
			if at, ok := listensAt(fd); ok && !seen[at] {
				seen[at] = true
				if c, err := new(net.Dialer).DialContext(ctx, "tcp", at.String()); err == nil {
					_, _ = c.Write(slices.Repeat([]byte{0xee}, 100))
					_ = c.Close()
				}
			}
		}
	})
	for range 30 {
		run(t, 4, func(ctx context.Context, c *ccl.Comm) error {
			v := []int32{int32(c.Rank())}
			err := c.AllReduce(ctx, ccl.Slice(v), ccl.Slice(v), ccl.Sum)
			assert.Equal(t, int32(6), v[0])
			return err
		})
	}
	stop()
	caller.Wait()
	assert.NotEmpty(t, seen)
	for at := range seen {
		assert.True(t, at.Addr().IsLoopback(), "something listened at %v", at)
	}
}

func TestOpenFailsCleanly(t *testing.T) {
	for _, addr := range []netip.Addr{{}, netip.IPv4Unspecified()} {
		_, err := open(t, group{addr: addr})
		assert.ErrorIs(t, err, hal.ErrUnavailable)
	}
	_, err := open(t, group{addr: home, err: context.Canceled})
	assert.ErrorIs(t, err, context.Canceled)
}

// The limit rises until Open succeeds, so it fails at one step after another.
func TestTooFewDescriptors(t *testing.T) {
	var usual unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	socketPair(t) // the runtime opens its own
	for _, kind := range linkKinds {
		before := descriptors(t)
		for limit := uint64(3); ; limit++ {
			links, others := make([]net.Conn, 4), []net.Conn{}
			for peer := 1; peer < len(links); peer++ {
				near, far := socketPair(t)
				links[peer], others = kind(near), append(others, far)
			}
			require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}))
			conn, err := open(t, group{addr: home, links: links})
			require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
			if limit == 3 {
				assert.ErrorIs(t, err, unix.EMFILE)
			}
			if err == nil {
				require.NoError(t, conn.Close())
			} else {
				require.ErrorIs(t, err, hal.ErrBackend)
			}
			for _, far := range others {
				require.NoError(t, far.Close())
			}
			require.Equal(t, before, descriptors(t), "after %v", err)
			if err == nil {
				break
			}
		}
	}
}
