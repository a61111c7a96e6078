package launch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
)

const loopback = "127.0.0.1"

// local is the rendezvous of a job on one host. Rank 0 listens on any free loopback port, and tells that port to whoever
// connects to a Unix socket named after the job. So jobs never compete for a port, and no answer outlives its rank 0.
type local struct {
	job       string
	announcer net.Listener
	serving   sync.WaitGroup
}

// abstract sockets have the reach of the loopback interface, and vanish with their process.
const abstract = runtime.GOOS == "linux"

func (l *local) socket() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", os.Getuid(), l.job))
	name := fmt.Sprintf("goccl-%x", sum[:10])
	if abstract {
		return "@" + name
	}
	return filepath.Join(os.TempDir(), name)
}

func (l *local) Listen(ctx context.Context) (net.Listener, error) {
	if _, err := l.Resolve(ctx); err == nil {
		return nil, fmt.Errorf("%w: another process on this host is already rank 0 of %q; if it is a different job, give each its own MASTER_PORT",
			hal.ErrInvalid, l.job)
	}
	if !abstract {
		os.Remove(l.socket()) // left by a rank 0 that was killed
	}
	listener, err := at(loopback, 0).Listen(ctx)
	if err != nil {
		return nil, err
	}
	announcer, err := new(net.ListenConfig).Listen(ctx, "unix", l.socket())
	if err != nil {
		listener.Close()
		return nil, fmt.Errorf("announcing rank 0 of %q; set MASTER_PORT to do without: %w", l.job, err)
	}
	l.announcer = announcer
	l.serving.Go(func() { announce(announcer, portOf(listener)) })
	return listener, nil
}

func announce(announcer net.Listener, port int) {
	for {
		conn, err := announcer.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		fmt.Fprint(conn, port) // too short to block
		conn.Close()
	}
}

func (l *local) Resolve(ctx context.Context) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", l.socket())
	if err != nil {
		return "", fmt.Errorf("rank 0 of %q has not appeared on this host: %w", l.job, err)
	}
	defer conn.Close()
	defer closeWhenDone(ctx, conn)()
	answer, err := io.ReadAll(io.LimitReader(conn, 8))
	port, portErr := parsePort(string(answer))
	if err != nil || portErr != nil {
		return "", fmt.Errorf("asking rank 0 of %q for its port: %w", l.job, cmp.Or(ctx.Err(), err, portErr))
	}
	return net.JoinHostPort(loopback, strconv.Itoa(port)), nil
}

func (l *local) Close() error {
	if l.announcer != nil {
		l.announcer.Close()
	}
	l.serving.Wait()
	return nil
}

// closeWhenDone closes conn if ctx ends before stop is called, which ends any read or write.
func closeWhenDone(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { conn.Close() })
}

func portOf(l net.Listener) int { return int(addrPort(l.Addr()).Port()) }

func ipOf(a net.Addr) netip.Addr { return addrPort(a).Addr().Unmap() }

func addrPort(a net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(a.String()) // a is a TCP address
	return parsed
}
