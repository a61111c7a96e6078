// Package fake is the backend that needs no hardware, and the default when no vendor's build tag is set.
//
// Only the accelerator is faked: its "device" memory is host memory. The collectives are real, between
// goroutines, between processes over shared memory, and between hosts over TCP. Given a product, it has only
// that product's calls, types and reductions, and unless a release is named, only what all its releases allow.
package fake

import (
	"context"
	"runtime"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// New returns the backend. Programs need it only to wrap it; package ccl has it already.
func New() hal.Backend { return backend{} }

type backend struct{}

func (backend) Name() string { return "fake" }

func (backend) Probe(s hal.Settings) (hal.Info, error) {
	return hal.Info{Version: runtime.Version() + ", " + kernel.Name() + " kernels", Product: s.Product, Release: s.Release}, nil
}

func (backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := cfg.Group.Host(ctx)
	if err != nil || cfg.Product == "" {
		return conn, err
	}
	return impersonate(conn, cfg)
}
