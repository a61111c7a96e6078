package haltest

import (
	"context"
	"sync/atomic"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config/registry"
)

// A watch notes what a backend says of itself, which the public API does not tell, and when it is given work.
type watch struct {
	deviceCount atomic.Int64
	alone       atomic.Bool // ranks cannot share a process
	cannotStop  atomic.Bool // work on a stream stays there until its peers arrive
	compared    atomic.Bool // ccl compares calls before the backend sees them, even with GOCCL_CHECK off

	// submits, if set, counts the batches that rank 0 submits on the connections opened from then on.
	submits atomic.Pointer[atomic.Int64]
}

// devices returns the number of accelerators, or 0 if ranks need none or it is not yet known.
func (w *watch) devices() int { return int(w.deviceCount.Load()) }

func (w *watch) over(b hal.Backend) hal.Backend {
	if a, ok := b.(hal.Accelerator); ok {
		return watchedAccelerator{watchedBackend{b, w}, a}
	}
	return watchedBackend{b, w}
}

type watchedBackend struct {
	hal.Backend
	watch *watch
}

func (b watchedBackend) Probe(s hal.Settings) (hal.Info, error) {
	info, err := b.Backend.Probe(s)
	b.watch.alone.Store(info.OneRankPerProcess)
	return info, err
}

func (b watchedBackend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := b.Backend.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	aborter, aborts := conn.(hal.Aborter)
	b.watch.cannotStop.Store(conn.Features().Streams && !aborts)
	b.watch.compared.Store(b.Name() == "fake" && !conn.Features().Complete)
	submits := b.watch.submits.Load()
	switch {
	case submits == nil || cfg.Group.Rank() != 0:
		return conn, nil
	case aborts:
		return countedAborter{countedConn{conn, submits}, aborter}, nil
	}
	return countedConn{conn, submits}, nil
}

// countedConn hides the Conn's optional interfaces, so only scenarios that need none but hal.Aborter use it.
type countedConn struct {
	hal.Conn
	submits *atomic.Int64
}

func (c countedConn) Submit(ctx context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if len(ops) > 0 {
		c.submits.Add(1)
	}
	return c.Conn.Submit(ctx, s, ops)
}

type countedAborter struct {
	countedConn
	hal.Aborter
}

type watchedAccelerator struct {
	watchedBackend
	accelerator hal.Accelerator
}

func (a watchedAccelerator) Probe(s hal.Settings) (hal.Info, error) {
	info, err := a.watchedBackend.Probe(s)
	a.watch.deviceCount.Store(int64(len(info.Devices)))
	return info, err
}

func (a watchedAccelerator) OpenDevice(s hal.Settings, ordinal int) (hal.Device, error) {
	return a.accelerator.OpenDevice(s, ordinal)
}

// chosen returns the backend that opts select, or nil if none can run. The suite's first job then says why.
func chosen(opts []ccl.Option) (b hal.Backend) {
	_ = ccl.Run(context.Background(), 1, func(_ context.Context, c *ccl.Comm) error {
		b = registry.Lookup(c.Backend())
		return nil
	}, opts...)
	return b
}
