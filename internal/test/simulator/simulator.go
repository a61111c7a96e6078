// Package simulator is a strict accelerator in pure Go, for testing what lies above the backends.
//
// Work runs only when someone waits for it, so a missing wait gives a wrong answer. Device addresses point nowhere.
// Copies take only device and pinned memory, and all ranks must make exactly the same calls. No message of a batch
// moves until every peer has reached its side of all of them.
package simulator

import (
	"context"
	"fmt"
	"sync"

	"github.com/ccl/ccl/hal"
)

// Library describes a collective library.
type Library struct {
	Name             string
	Product, Release string
	// Has lists the library's calls. Nil is all of them.
	Has func(hal.Kind, hal.DType, hal.ReduceOp) bool
	// InPlace is true if it has the in-place form of every call. Otherwise it asks for hal.Features.SeparateBuffers.
	InPlace bool
	// Hook, if not nil, is told of each call of a Device or Conn as it begins, and may fail it.
	// It is called by one goroutine at a time. ops is nil except in Submit.
	Hook func(device int, call string, ops []hal.Op) error
}

// Usage is what is allocated, on all devices together.
type Usage struct {
	Device, Pinned int // bytes
	Streams        int
}

// Host is a backend that works on host memory.
type Host struct {
	lib Library

	mu         sync.Mutex
	changed    chan struct{} // closed when work is added or dropped
	comms      map[string]*comm
	serial     uintptr
	live, peak Usage
	fault      error // the first breach of a rule
}

// NewHost returns a backend with the calls of lib and no device.
func NewHost(lib Library) *Host {
	return &Host{lib: lib, changed: make(chan struct{}), comms: map[string]*comm{}}
}

// Accelerator is a backend with as many devices as are asked for.
type Accelerator struct{ *Host }

// New returns an accelerator with the calls of lib.
func New(lib Library) Accelerator { return Accelerator{NewHost(lib)} }

// Name returns the library's name, which is "simulator" by default.
func (h *Host) Name() string {
	if h.lib.Name == "" {
		return "simulator"
	}
	return h.lib.Name
}

// Probe always succeeds.
func (h *Host) Probe(hal.Settings) (hal.Info, error) {
	return hal.Info{Product: h.lib.Product, Release: h.lib.Release}, nil
}

// Probe finds 64 devices.
func (a Accelerator) Probe(s hal.Settings) (hal.Info, error) {
	info, err := a.Host.Probe(s)
	info.Devices = make([]hal.DeviceInfo, 64)
	return info, err
}

// Usage returns what is allocated now, and the most that ever was.
func (h *Host) Usage() (live, peak Usage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.live, h.peak
}

// Fault returns the first breach of the simulator's rules, even if the caller ignored it.
func (h *Host) Fault() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.fault
}

// Open connects one rank. All ranks must use the same Host.
func (h *Host) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	h.mu.Lock()
	mine := fmt.Sprint(h.next())
	h.mu.Unlock()
	ids, err := cfg.Group.Exchange(ctx, []byte(mine))
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	id := string(ids[0])
	if h.comms[id] == nil {
		h.comms[id] = &comm{size: cfg.Group.Size(), parties: map[meeting]*party{}}
	}
	c := &conn{host: h, comm: h.comms[id], rank: cfg.Group.Rank(), issued: map[meeting]int{}}
	c.device, _ = cfg.Device.(*device)
	return c, nil
}

// The methods below need the lock.

func (h *Host) next() uintptr {
	h.serial++
	return h.serial
}

func (h *Host) breach(format string, args ...any) error {
	if h.fault == nil {
		h.fault = fmt.Errorf("simulator: "+format, args...)
		h.wake()
	}
	return h.fault
}

func (h *Host) hook(device int, call string, ops []hal.Op) error {
	if h.lib.Hook == nil {
		return nil
	}
	return h.lib.Hook(device, call, ops)
}

func (h *Host) account(device, pinned, streams int) {
	h.live = Usage{h.live.Device + device, h.live.Pinned + pinned, h.live.Streams + streams}
	h.peak = Usage{max(h.peak.Device, h.live.Device), max(h.peak.Pinned, h.live.Pinned), max(h.peak.Streams, h.live.Streams)}
}

func (h *Host) wake() {
	close(h.changed)
	h.changed = make(chan struct{})
}

// await runs t and what it needs, as soon as all of that has been issued.
func (h *Host) await(ctx context.Context, t *task) error {
	for h.fault == nil && ctx.Err() == nil && !t.force() {
		changed := h.changed
		h.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		h.mu.Lock()
	}
	if h.fault != nil {
		return h.fault
	}
	return ctx.Err()
}
