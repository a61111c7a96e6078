package comm

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/comm/memory"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/shm"
)

// An Endpoint keeps a device and its memory for one job after another. It is for one goroutine at a time.
//
// Shared memory is made anew for each job's processes, so what an Endpoint allocates on the host is private.
type Endpoint struct {
	setup  *Setup
	memory memory.Memory
	rank   *rank // in the latest job
	closed bool
}

// NewEndpoint returns an Endpoint. All its jobs must give it the same device.
func (p *Setup) NewEndpoint() *Endpoint { return &Endpoint{setup: p} }

// Connect is Setup.Connect. It comes after Leave has succeeded.
func (e *Endpoint) Connect(ctx context.Context, ctl *control.Group) (*Comm, error) {
	e.rank = &rank{setup: e.setup, memory: &e.memory, heap: new(shm.Heap), onEndpoint: true}
	c, err := e.rank.openFirst(ctx, ctl)
	if err == nil && e.memory.Device() != nil && !c.chain.Abortable {
		err = fmt.Errorf("%w: this device cannot abort a call whose peer has died, so it could never go on to another job", hal.ErrUnsupported)
		return nil, errors.Join(err, c.Close())
	}
	return c, err
}

// Leave closes all communicators of the latest job. If it fails, it may be called again.
func (e *Endpoint) Leave() error {
	if e.rank == nil {
		return nil
	}
	return e.rank.CloseAll()
}

// Closed reports whether Close has been called.
func (e *Endpoint) Closed() bool { return e.closed }

// Close is Leave, and then releases the memory and the device. If it fails, it may be called again.
func (e *Endpoint) Close() error {
	e.closed = true
	if err := e.Leave(); err != nil || e.rank == nil {
		return err
	}
	err := e.memory.Close()
	if !errors.Is(err, scratch.ErrBusy) {
		e.rank = nil
	}
	return err
}
