//go:build gloo && cgo

package gloo

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

// relayBuffer is how much a relay takes from Gloo at a time.
const relayBuffer = 64 << 10

// A relay carries Gloo's bytes over a link that has no descriptor for it, as an encrypted one has not.
// Gloo gets one end of a socket pair instead.
type relay struct {
	peer    int
	link    net.Conn
	near    *os.File // the pair's other end
	raw     syscall.RawConn
	workers sync.WaitGroup

	holding atomic.Bool   // bytes may have left near without having reached link
	idle    chan struct{} // holding has turned false
	ended   chan struct{} // nothing more will be sent
	err     error         // why not all was, once ended
}

// startRelay takes over link, and returns the descriptor for Gloo, or -1.
func startRelay(peer int, link net.Conn) (*relay, int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		_ = link.Close()
		return nil, -1, err
	}
	r := &relay{
		peer: peer, link: link, near: os.NewFile(uintptr(pair[0]), "relay"),
		idle: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	r.raw, _ = r.near.SyscallConn() // fails only for a nil file

	// Each side learns of the other's end as it would on one connection.
	r.workers.Go(func() {
		r.err = r.send()
		close(r.ended)
		_ = link.Close()
	})
	r.workers.Go(func() {
		_, _ = io.Copy(r.near, link)
		_ = r.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	})
	return r, pair[1], nil
}

// send passes on what Gloo writes, until Gloo closes its end.
func (r *relay) send() error {
	buffer, n := make([]byte, relayBuffer), 0
	take := func(fd uintptr) bool {
		r.holding.Store(true)
		var err error
		if n, err = unix.Read(int(fd), buffer); !errors.Is(err, unix.EAGAIN) {
			return true
		}
		r.holding.Store(false)
		select {
		case r.idle <- struct{}{}:
		default:
		}
		return false
	}
	for {
		if err := r.raw.Read(take); err != nil || n <= 0 {
			return err
		}
		if _, err := r.link.Write(buffer[:n]); err != nil {
			return err
		}
	}
}

// flush returns when the link has all that Gloo has written, so that closing it loses no completed send.
func (r *relay) flush(ctx context.Context) error {
	for r.queued() || r.holding.Load() { // in the order in which bytes move
		select {
		case <-r.idle:
		case <-ctx.Done():
			return ctx.Err()
		case <-r.ended:
			if r.err != nil {
				return hal.Lost(ctx, r.peer, r.err)
			}
			return nil
		}
	}
	return nil
}

func (r *relay) queued() bool {
	bytes := 0
	_ = r.raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // near is open
	return bytes > 0
}

func (r *relay) close() {
	_ = r.link.Close()
	_ = r.near.Close()
	r.workers.Wait()
}
