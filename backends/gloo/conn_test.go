//go:build gloo && cgo

package gloo_test

// These tests use the backend without ccl above it, so that nothing else notices a failure first.

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/backends/gloo"
	"github.com/ccl/ccl/hal"
)

var (
	home      = netip.MustParseAddr("127.0.0.2")
	neighbour = netip.MustParseAddr("127.0.0.3") // of two ranks, the one with the higher address calls
)

// group is as much of a hal.Group as the backend uses.
type group struct {
	hal.Group
	rank, size int
	addr       netip.Addr
	exchange   func(mine []byte) ([][]byte, error)
}

func (g group) Rank() int        { return g.rank }
func (g group) Size() int        { return g.size }
func (g group) Addr() netip.Addr { return g.addr }

func (g group) Exchange(_ context.Context, mine []byte) ([][]byte, error) { return g.exchange(mine) }

func open(ctx context.Context, g group) (hal.Conn, error) {
	return gloo.New().Open(ctx, hal.Config{Group: g})
}

// connect opens all the ranks of a group, until the test ends.
func connect(t *testing.T, size int) []hal.Conn {
	var announced, opened sync.WaitGroup
	announced.Add(size)
	all, conns, errs := make([][]byte, size), make([]hal.Conn, size), make([]error, size)
	for rank := range size {
		opened.Go(func() {
			conns[rank], errs[rank] = open(t.Context(), group{rank: rank, size: size, addr: home, exchange: func(mine []byte) ([][]byte, error) {
				all[rank] = mine
				announced.Done()
				announced.Wait()
				return all, nil
			}})
		})
	}
	opened.Wait()
	require.NoError(t, errors.Join(errs...))
	for _, c := range conns {
		t.Cleanup(func() { assert.NoError(t, c.Close()) })
	}
	return conns
}

// sockets returns this process's sockets, apart from those in known.
func sockets(t *testing.T, known map[string]string) (fds []int) {
	for name, target := range descriptors(t) {
		if fd, _ := strconv.Atoi(name); known[name] != target && target[0] == 's' {
			fds = append(fds, fd)
		}
	}
	return fds
}

func listening(t *testing.T, fd int) bool {
	accepts, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	require.NoError(t, err)
	return accepts != 0
}

func closesOnExec(t *testing.T, fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	require.NoError(t, err)
	return flags&unix.FD_CLOEXEC != 0
}

func TestListensOnlyOnTheGroupsAddress(t *testing.T) {
	before := descriptors(t)
	enough := errors.New("seen enough")
	_, err := open(t.Context(), group{size: 4, addr: home, exchange: func([]byte) ([][]byte, error) {
		fds := sockets(t, before)
		assert.Len(t, fds, 3)
		for _, fd := range fds {
			at, err := unix.Getsockname(fd)
			require.NoError(t, err)
			assert.Equal(t, home.As4(), at.(*unix.SockaddrInet4).Addr)
			assert.True(t, listening(t, fd))
			assert.True(t, closesOnExec(t, fd))
		}
		return nil, enough
	}})
	assert.ErrorIs(t, err, enough)
	assert.Equal(t, before, descriptors(t))
}

func TestNothingListensOnceConnected(t *testing.T) {
	before := descriptors(t)
	connect(t, 3)
	fds := sockets(t, before)
	assert.Len(t, fds, 6)
	for _, fd := range fds {
		assert.False(t, listening(t, fd))
		assert.True(t, closesOnExec(t, fd))
	}
}

func TestAddressesThatWillNotDo(t *testing.T) {
	for _, addr := range []netip.Addr{{}, netip.IPv4Unspecified()} {
		_, err := open(t.Context(), group{size: 2, addr: addr})
		assert.ErrorIs(t, err, hal.ErrUnavailable)
	}
	_, err := open(t.Context(), group{size: 2, addr: home, exchange: func(mine []byte) ([][]byte, error) {
		return [][]byte{mine, append(make([]byte, 4), netip.IPv6Loopback().AsSlice()...)}, nil
	}})
	assert.ErrorIs(t, err, hal.ErrMismatch)
	assert.ErrorContains(t, err, "IPv6")
}

func TestTooFewDescriptors(t *testing.T) {
	before := descriptors(t)
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 24, Max: limit.Max}))
	_, err := open(t.Context(), group{size: 100, addr: home})
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	assert.ErrorIs(t, err, hal.ErrBackend)
	assert.ErrorContains(t, err, "Too many open files")
	assert.Equal(t, before, descriptors(t))
}

// openAgainst opens rank 0 of two. In place of rank 1, peer is given the address at which that rank is expected.
func openAgainst(ctx context.Context, peer func(netip.AddrPort)) error {
	conn, err := open(ctx, group{size: 2, addr: home, exchange: func(mine []byte) ([][]byte, error) {
		peer(netip.AddrPortFrom(home, binary.BigEndian.Uint16(mine[2:])))
		return [][]byte{mine, append(make([]byte, 4), neighbour.AsSlice()...)}, nil
	}})
	if err == nil {
		return conn.Close()
	}
	return err
}

func TestOpenEndsWithItsContext(t *testing.T) {
	before := descriptors(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, openAgainst(ctx, func(netip.AddrPort) {}), context.DeadlineExceeded)
	assert.Equal(t, before, descriptors(t))
}

func assertBlames(t *testing.T, err error, peer int) {
	t.Helper()
	assert.ErrorIs(t, err, hal.ErrPeer)
	if blame, ok := errors.AsType[*hal.PeerError](err); assert.True(t, ok, "%v", err) {
		assert.Equal(t, []int{peer}, blame.Peers)
	}
}

// Under plain Gloo the first two end the process, from its I/O thread.
func TestFaultyPeer(t *testing.T) {
	var unasked []byte // the header of a message that no receive is waiting for
	for _, field := range []uint64{49, 1, 12345, 0, 1, 0} {
		unasked = binary.NativeEndian.AppendUint64(unasked, field)
	}
	for name, misbehave := range map[string]func(*net.TCPConn) error{
		"unasked message": func(c *net.TCPConn) error { _, err := c.Write(unasked); return err },
		"reset":           func(c *net.TCPConn) error { return errors.Join(c.SetLinger(0), c.Close()) },
		"half a header": func(c *net.TCPConn) error {
			_, err := c.Write(unasked[:20])
			return errors.Join(err, c.CloseWrite())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			assertBlames(t, openAgainst(ctx, func(at netip.AddrPort) {
				c, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(at))
				require.NoError(t, err)
				t.Cleanup(func() { c.Close() })
				require.NoError(t, misbehave(c))
			}), 1)
		})
	}
}

func message(k hal.Kind, peer int, b []byte) hal.Op {
	if k == hal.Send {
		return hal.Op{Kind: k, DType: hal.Uint8, Peer: peer, Count: len(b), Src: hal.HostMem(b)}
	}
	return hal.Op{Kind: k, DType: hal.Uint8, Peer: peer, Count: len(b), Dst: hal.HostMem(b)}
}

func TestClosedPeerIsBlamed(t *testing.T) {
	t.Parallel()
	conns := connect(t, 3)
	require.NoError(t, conns[2].Close())
	// Rank 1 never sends, so the call must not wait for its receives in turn.
	_, err := conns[0].Submit(t.Context(), 0, []hal.Op{message(hal.Recv, 1, make([]byte, 1)), message(hal.Recv, 2, make([]byte, 1))})
	assertBlames(t, err, 2)
}

// One rank is cancelled while a long message is under way. The other, whose context never ends, has to notice by itself.
func TestCancelInMidMessage(t *testing.T) {
	const size = 1 << 30
	for quitter, name := range []string{"sender", "receiver"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conns := connect(t, 2)
			cancelled, cancel := context.WithCancel(t.Context())
			defer cancel()
			var bufs [2][]byte
			for rank := range bufs {
				var err error
				bufs[rank], err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
				require.NoError(t, err)
				defer func() { assert.NoError(t, unix.Munmap(bufs[rank])) }()
			}
			bufs[0][0], bufs[0][size-1] = 1, 1
			var ranks sync.WaitGroup
			for rank, k := range []hal.Kind{hal.Send, hal.Recv} {
				ranks.Go(func() {
					ctx := t.Context()
					if rank == quitter {
						ctx = cancelled
					}
					_, err := conns[rank].Submit(ctx, 0, []hal.Op{message(k, 1-rank, bufs[rank])})
					if rank == quitter {
						assert.ErrorIs(t, err, context.Canceled)
					} else {
						assertBlames(t, err, quitter)
					}
				})
			}
			for bufs[1][0] == 0 {
				time.Sleep(100 * time.Microsecond)
			}
			cancel()
			ranks.Wait()
			assert.Zero(t, bufs[1][size-1])
		})
	}
}

func TestNothingIsWrittenAfterCancel(t *testing.T) {
	conns := connect(t, 2)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	dst := make([]byte, 1000)
	_, err := conns[1].Submit(ctx, 0, []hal.Op{message(hal.Recv, 0, dst)})
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// The first send may complete, for its receive was announced. The second ends when rank 1 has seen the first.
	late := message(hal.Send, 1, slices.Repeat([]byte{1}, len(dst)))
	_, err = conns[0].Submit(t.Context(), 0, []hal.Op{late, late})
	assertBlames(t, err, 1)
	assert.NotContains(t, dst, byte(1))
}

func TestContextOfAnEarlierCallIsIgnored(t *testing.T) {
	conns := connect(t, 2)
	var ranks sync.WaitGroup
	for _, conn := range conns {
		ranks.Go(func() {
			for range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				_, err := conn.Submit(ctx, 0, []hal.Op{{Kind: hal.Barrier}})
				cancel()
				if !assert.NoError(t, err) {
					conn.Close()
					return
				}
			}
		})
	}
	ranks.Wait()
}

// A write to a dead peer raises SIGPIPE on the thread that made it. Go's threads ignore that; Gloo's must too.
func TestSigpipeOnAnyThread(t *testing.T) {
	conns := connect(t, 2)
	threads, err := os.ReadDir("/proc/self/task")
	require.NoError(t, err)
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		require.NoError(t, err)
		if err := unix.Tgkill(os.Getpid(), id, unix.SIGPIPE); !errors.Is(err, unix.ESRCH) {
			require.NoError(t, err)
		}
	}
	var ranks sync.WaitGroup
	for _, conn := range conns {
		ranks.Go(func() {
			_, err := conn.Submit(t.Context(), 0, []hal.Op{{Kind: hal.Barrier}})
			assert.NoError(t, err)
		})
	}
	ranks.Wait()
}
