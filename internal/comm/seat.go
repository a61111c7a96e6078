package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/comm/memory"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/shm"
)

// A Seat keeps a device and its memory for one job after another. It is for one goroutine at a time.
//
// Shared memory is made anew for each job's processes, so what a Seat allocates on the host is private.
type Seat struct {
	setup  *Setup
	memory memory.Memory
	rank   *rank // in the latest job
	closed bool
}

// NewSeat returns a Seat. All its jobs must give it the same device.
func (p *Setup) NewSeat() *Seat { return &Seat{setup: p} }

// Connect is Setup.Connect. It comes after Leave has succeeded.
func (s *Seat) Connect(ctx context.Context, ctl *control.Group) (*Comm, error) {
	s.rank = &rank{setup: s.setup, memory: &s.memory, heap: new(shm.Heap), seated: true}
	c, err := s.rank.openFirst(ctx, ctl)
	if err == nil && s.memory.Device() != nil && !c.chain.Abortable {
		err = fmt.Errorf("%w: this device cannot abort a call whose peer has died, so it could never go on to another job", hal.ErrUnsupported)
		return nil, errors.Join(err, c.Close())
	}
	return c, err
}

// Leave closes all communicators of the latest job. If it fails, it may be called again.
func (s *Seat) Leave() (err error) {
	if s.rank == nil {
		return nil
	}
	s.rank.mu.Lock()
	open := slices.Clone(s.rank.comms)
	s.rank.mu.Unlock()
	for _, c := range open {
		err = errors.Join(err, c.Close())
	}
	return err
}

// Closed reports whether Close has been called.
func (s *Seat) Closed() bool { return s.closed }

// Close is Leave, and then releases the memory and the device. If it fails, it may be called again.
func (s *Seat) Close() error {
	s.closed = true
	if err := s.Leave(); err != nil || s.rank == nil {
		return err
	}
	err := s.memory.Close()
	if !errors.Is(err, scratch.ErrBusy) {
		s.rank = nil
	}
	return err
}
