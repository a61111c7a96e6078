package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/ccl/ccl/internal/control/secret"
	"github.com/ccl/ccl/internal/control/wire"
)

// A handover gives the token that rank 0 drew to the same user's processes on its host, for as long as the job joins.
// It is named after the rendezvous. On Linux it is an abstract socket, whose ends check each other's user, and so it needs
// no folder. Elsewhere it is a private file in the temporary folder.
var handOverBySocket = hasLocalSockets

func handoverName(host string, port int) string {
	sum := sha256.Sum256(fmt.Appendln(nil, os.Geteuid(), host, port))
	name := fmt.Sprintf("goccl-secret-%x", sum[:10])
	if handOverBySocket {
		return "@" + name
	}
	return filepath.Join(os.TempDir(), name)
}

// handoverNames returns the names for a rendezvous that is reached at addr: if it listens there, and if on every interface.
func handoverNames(addr net.Addr) []string {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		tcp = new(net.TCPAddr)
	}
	everywhere := handoverName("", tcp.Port)
	if tcp.IP.IsUnspecified() {
		return []string{everywhere}
	}
	return []string{handoverName(tcp.IP.String(), tcp.Port), everywhere}
}

// handOver offers token to those who find the rendezvous that listens at addr, until stop is called.
func handOver(ctx context.Context, addr net.Addr, token string) (stop func(), err error) {
	name := handoverNames(addr)[0]
	if !handOverBySocket {
		os.Remove(name) // left by a rank 0 that was killed
		return func() { os.Remove(name) }, secret.Create(name, token)
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", name)
	if err != nil {
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				new(backoff).sleep(context.Background()) // out of descriptors, which the rendezvous reports
				continue
			case checkUser(conn) == nil:
				_, _ = io.WriteString(conn, token) // too short to block
			}
			conn.Close()
		}
	})
	return func() {
		l.Close()
		serving.Wait()
	}, nil
}

// takeHandover returns the token of the rendezvous at addr, on this host, or "" if it offers this user none.
func takeHandover(ctx context.Context, addr net.Addr) (string, error) {
	if token, err := findHandover(ctx, addr); token != "" || err != nil {
		return token, err
	}
	// Rank 0 may have only just begun to listen. It answers nobody before its handover is ready.
	conn, err := dialSocket(ctx, "tcp", addr.String())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := wire.Greet(conn); err != nil {
		return "", err
	}
	return findHandover(ctx, addr)
}

func findHandover(ctx context.Context, addr net.Addr) (token string, err error) {
	for _, name := range handoverNames(addr) {
		if handOverBySocket {
			token, err = readHandover(ctx, name)
		} else {
			token, _ = secret.ReadPrivate(name) // one that cannot be read is not ours
		}
		if token != "" || err != nil {
			break
		}
	}
	return token, err
}

func readHandover(ctx context.Context, name string) (string, error) {
	conn, err := dialSocket(ctx, "unix", name)
	if isRefused(err) || errors.Is(err, os.ErrPermission) || errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if checkUser(conn) != nil {
		return "", nil
	}
	token, err := io.ReadAll(io.LimitReader(conn, maxName))
	return string(token), err
}
