//go:build gloo && cgo

package gloo

/*
#cgo CXXFLAGS: -std=c++17 -O3 -fno-strict-aliasing -Wall -Wfatal-errors -isystem ${SRCDIR}/compat
#cgo LDFLAGS: -lgloo
#include <assert.h> // config.h uses static_assert
#include <gloo/config.h> // install libgloo-dev
#include "bridge.h"
*/
import "C"

import (
	"cmp"
	"context"
	_ "embed" // see below
	"errors"
	"fmt"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

// Naming the header here makes go mod vendor copy it.
//
//go:embed compat/gloo/common/memory.h
var _ string

const name = "gloo" // of the backend and of its product

var version = fmt.Sprintf("%d.%d.%d", C.GLOO_VERSION_MAJOR, C.GLOO_VERSION_MINOR, C.GLOO_VERSION_PATCH)

// New returns the backend named "gloo".
func New() hal.Backend { return backend{} }

type backend struct{}

func (backend) Name() string { return name }

func (backend) Probe(s hal.Settings) (hal.Info, error) {
	f := features(s)
	info := hal.Info{Library: C.GoString(C.cg_library()), Version: version, Product: f.Product, Release: f.Release}
	if s.Library != "" && !sameFile(s.Library, info.Library) {
		return info, fmt.Errorf("%w: GOCCL_LIBRARY is %q, but Gloo is linked into the program; unset it, and use LD_LIBRARY_PATH to choose another copy",
			hal.ErrUnavailable, s.Library)
	}
	return info, nil
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

func features(s hal.Settings) hal.Features {
	if s.Product != "" && s.Product != name {
		return hal.Features{Product: s.Product, Release: s.Release, Overlap: true}
	}
	return hal.Features{Product: name, Release: cmp.Or(s.Release, version), Overlap: true}
}

// Open has Gloo use connections that ccl made. Its own would be open to whoever called first.
func (backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	g, addr := cfg.Group, cfg.Group.Addr().Unmap()
	if !addr.IsValid() || addr.IsUnspecified() {
		return nil, fmt.Errorf("%w: this rank has no address to give Gloo", hal.ErrUnavailable)
	}
	links, err := g.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{features: features(cfg.Settings), addrs: map[int]net.Addr{}}
	for peer, link := range links {
		if link != nil {
			c.addrs[peer] = link.RemoteAddr()
		}
	}
	sockets, err := c.sockets(links)
	if err == nil {
		ip := append([]byte(addr.String()), 0)
		if C.cg_open(&c.handle, (*C.char)(unsafe.Pointer(&ip[0])), C.int(g.Rank()), C.int(g.Size()), &sockets[0], &c.failure) != C.CG_OK {
			err = errors.New(C.GoString(&c.failure.text[0]))
		}
	}
	if err != nil {
		for _, socket := range sockets {
			if socket >= 0 {
				_ = unix.Close(int(socket))
			}
		}
		_ = c.Close() // never fails
		return nil, fmt.Errorf("%w: Gloo cannot start at %v, with a socket for each of %d peers: %w", hal.ErrBackend, addr, g.Size()-1, err)
	}
	c.watch.interrupt = func() { C.cg_interrupt(c.handle) }
	return c, nil
}

// sockets takes over links, and returns a descriptor for each. There is -1 for a nil link, and from an error on.
func (c *conn) sockets(links []net.Conn) (sockets []C.int, err error) {
	for peer, link := range links {
		socket := -1
		tcp, plain := link.(*net.TCPConn)
		switch {
		case link == nil:
		case err != nil:
			_ = link.Close()
		case plain:
			socket, err = detach(tcp)
		default:
			var r *relay
			if r, socket, err = startRelay(peer, link); err == nil {
				c.relays = append(c.relays, r)
			}
		}
		sockets = append(sockets, C.int(socket))
	}
	return sockets, err
}

// detach closes link, and returns a descriptor that keeps its connection, or -1.
func detach(link *net.TCPConn) (int, error) {
	defer link.Close()
	raw, err := link.SyscallConn()
	if err != nil {
		return -1, err
	}
	socket := -1
	closed := raw.Control(func(fd uintptr) { socket, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return socket, cmp.Or(closed, err)
}
