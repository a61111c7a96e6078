//go:build gloo && cgo

package gloo

/*
#cgo CXXFLAGS: -std=c++17 -O3 -fno-strict-aliasing -Wall -isystem ${SRCDIR}/compat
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
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"unsafe"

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
		return hal.Features{Product: s.Product, Release: s.Release}
	}
	return hal.Features{Product: name, Release: cmp.Or(s.Release, version)}
}

func (backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	g, addr := cfg.Group, cfg.Group.Addr().Unmap()
	if !addr.IsValid() || addr.IsUnspecified() {
		return nil, fmt.Errorf("%w: this rank has no address for Gloo to listen on", hal.ErrUnavailable)
	}
	var (
		handle  *C.cg_conn
		failure C.cg_error
		ports   = make([]C.uint16_t, g.Size())
		ip      = append([]byte(addr.String()), 0)
	)
	if C.cg_listen(&handle, (*C.char)(unsafe.Pointer(&ip[0])), C.int(g.Rank()), C.int(g.Size()), &ports[0], &failure) != C.CG_OK {
		return nil, fmt.Errorf("%w: Gloo cannot listen on %v, with a socket for each of %d peers: %s",
			hal.ErrBackend, addr, g.Size()-1, C.GoString(&failure.text[0]))
	}
	c := &conn{handle: handle, features: features(cfg.Settings)}
	c.watch.interrupt = func() { C.cg_interrupt(handle) }
	if err := c.join(ctx, g, addr, ports); err != nil {
		_ = c.Close() // never fails
		return nil, err
	}
	return c, nil
}

// join connects every pair of ranks. Each rank announces its port for each peer, and then its address.
func (c *conn) join(ctx context.Context, g hal.Group, addr netip.Addr, ports []C.uint16_t) error {
	var mine []byte
	for _, port := range ports {
		mine = binary.BigEndian.AppendUint16(mine, uint16(port))
	}
	mine = append(mine, addr.AsSlice()...)
	all, err := g.Exchange(ctx, mine)
	if err != nil {
		return err
	}
	for peer, theirs := range all {
		if len(theirs) != len(mine) {
			return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{peer}, Text: fmt.Sprintf(
				"Gloo cannot mix IPv4 and IPv6: rank %d is at %v, and rank %d at the other kind of address; see GOCCL_SOCKET_IFNAME",
				g.Rank(), addr, peer)}
		}
	}
	for peer, theirs := range all {
		if peer == g.Rank() {
			continue
		}
		ip, port := theirs[2*g.Size():], binary.BigEndian.Uint16(theirs[2*g.Rank():])
		c.watch.begin(ctx)
		status := C.cg_connect(c.handle, C.int(peer), (*C.uint8_t)(&ip[0]), C.uint16_t(port), &c.failure)
		if err := c.end(ctx, status); err != nil {
			return err
		}
	}
	// Gloo accepts whoever calls first. A byte over each connection shows now, not later, if that was not the peer.
	_, err = c.Submit(ctx, 0, []hal.Op{{
		Kind: hal.AllToAll, DType: hal.Uint8, Count: 1,
		Dst: hal.HostMem(make([]byte, g.Size())), Src: hal.HostMem(make([]byte, g.Size())),
	}})
	return err
}
