package control

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

// Go's TCP keep-alives are off: they would end a connection on a schedule other than the heartbeat's.

func listenTCP(ctx context.Context, hostport string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", hostport)
}

// connectTimeout bounds one attempt to connect.
const connectTimeout = 10 * time.Second

// controlSegment keeps the packets of the control plane within the least MTU of IPv6. It then works on a path that loses
// large packets, and can say so of the data connections.
const controlSegment = 1200

func dialSocket(ctx context.Context, network, address string) (net.Conn, error) {
	return dialWith(ctx, network, address, controlSegment)
}

// dialWith limits the TCP segments of both directions to that size, unless it is 0.
func dialWith(ctx context.Context, network, address string, segment int) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Timeout: connectTimeout}
	if network != "tcp" {
		return dialer.DialContext(ctx, network, address)
	}
	dialer.Control = func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { prepareToDial(fd, segment) })
	}
	conn, err := dialer.DialContext(ctx, network, address)
	// A socket that the system happens to give the port that it calls connects to itself, if nobody listens there.
	if err == nil && conn.LocalAddr().String() == conn.RemoteAddr().String() {
		wire.Drop(conn)
		return nil, &net.OpError{Op: "dial", Net: network, Addr: conn.RemoteAddr(), Err: syscall.ECONNREFUSED}
	}
	return conn, err
}

// errAbsent means that the other end has no such group, or takes no connection for that purpose.
var errAbsent = errors.New("it is no longer in the group")

// handshake is wire.Connect under a context. It closes conn on failure.
func handshake(ctx context.Context, conn net.Conn, token string, encrypt bool, request *requestMsg) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { wire.Drop(conn) })
	secured, reply, err := wire.Connect(conn, token, encrypt, codec.Encode(request))
	if !stop() {
		err = ctx.Err()
	} else if err == nil && !bytes.Equal(reply, okFrame) {
		err = errAbsent
	}
	if err != nil {
		wire.Drop(conn)
		return nil, err
	}
	return secured, nil
}

// ipOf returns the IP address of a socket's end, or the zero one for a socket that is not TCP.
func ipOf(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// withinHost reports whether conn's addresses show that both its ends are on one host.
func withinHost(conn net.Conn) bool {
	far := ipOf(conn.RemoteAddr())
	return far.IsLoopback() || far == ipOf(conn.LocalAddr())
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// isErrno also knows Winsock's number for the error, which package syscall does not map.
func isErrno(err error, posix, winsock syscall.Errno) bool {
	return errors.Is(err, posix) || runtime.GOOS == "windows" && errors.Is(err, winsock)
}

func isAddrInUse(err error) bool { return isErrno(err, syscall.EADDRINUSE, 10048) }
func isRefused(err error) bool   { return isErrno(err, syscall.ECONNREFUSED, 10061) }
func isReset(err error) bool     { return isErrno(err, syscall.ECONNRESET, 10054) }
func isOutOfFiles(err error) bool {
	return isErrno(err, syscall.EMFILE, 10024) || errors.Is(err, syscall.ENFILE)
}

// backoff spaces retries: quick at first, then a few a second, and out of step with other ranks.
type backoff struct{ slept time.Duration }

// sleep reports whether ctx outlasted the pause.
func (b *backoff) sleep(ctx context.Context) bool {
	pause := min(2*time.Millisecond+b.slept/4, 250*time.Millisecond)
	pause += rand.N(pause / 2)
	b.slept += pause
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
