//go:build (nccl || rccl || mccl) && cgo

package xccl

/*
#cgo noescape xccl_copy
#cgo nocallback xccl_copy
#cgo noescape xccl_stream_poll
#cgo nocallback xccl_stream_poll
#include "xccl.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// device implements hal.Device.
type device struct {
	deviceInfo
	lib       *library
	c         *C.struct_xccl_device
	log       *slog.Logger
	zeroing   hal.Stream
	stopWatch func()

	// Freeing memory waits for every kernel on the device, and holds up launches meanwhile. Behind a collective that
	// waits for a peer, that could be for ever. So memory is freed only while launching is held and no conn has work.
	launching sync.Mutex

	mu      sync.Mutex
	conns   []*conn
	unfreed []resource
}

type resource struct {
	kind   C.enum_xccl_resource
	handle uintptr
}

// OpenDevice implements hal.Accelerator.
func (b *Backend) OpenDevice(s hal.Settings, ordinal int) (hal.Device, error) {
	l, err := b.library(s.Library)
	if err != nil {
		return nil, err
	}
	count, err := l.deviceCount()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("%w: there is no device %d, as %s sees %d; run one rank per device, or set GOCCL_DEVICE=0 "+
			"if each rank sees only its own", hal.ErrUnavailable, ordinal, b.Name(), count)
	}
	d := &device{lib: l, log: s.Logger}
	if d.deviceInfo, err = l.describe(ordinal); err != nil {
		return nil, err
	}
	if d.c, err = l.device(ordinal); err != nil {
		return nil, err
	}
	if d.zeroing, err = d.NewStream(); err != nil {
		return nil, err
	}
	if watch := b.vendor.Watch; watch != nil {
		d.stopWatch = watch(d.BusID)
	}
	return d, nil
}

// check returns the error of a C function whose outcome is failed.
func (d *device) check(outcome C.int, f *failure) error {
	if outcome != failed {
		return nil
	}
	return d.explained(f)
}

func (d *device) explained(f *failure) error {
	err := d.lib.vendorError(f)
	if explain := d.lib.vendor.Explain; explain != nil {
		if more := explain(d.BusID); more != "" {
			err.Text += "; " + more
		}
	}
	return err
}

func (d *device) acquire(kind C.enum_xccl_resource, size int) (C.struct_xccl_handle, error) {
	var out C.struct_xccl_handle
	var f failure
	outcome := C.xccl_acquire(d.c, kind, C.size_t(size), &out, &f)
	if outcome == failed && f.code == C.XCCL_NO_MEMORY && d.hasUnfreed() {
		if err := d.freeNow(); err != nil {
			return out, err
		}
		f = failure{}
		outcome = C.xccl_acquire(d.c, kind, C.size_t(size), &out, &f)
	}
	return out, d.check(outcome, &f)
}

func (d *device) release(r resource) error {
	var f failure
	return d.check(C.xccl_release(d.c, r.kind, C.uintptr_t(r.handle), &f), &f)
}

func (d *device) Alloc(size int) (uintptr, error) {
	memory, err := d.acquire(C.XCCL_MEMORY, size)
	if err != nil {
		return 0, err
	}
	addr := uintptr(memory.address)
	var f failure
	if err = d.check(C.xccl_zero(d.c, C.uintptr_t(d.zeroing), C.uintptr_t(addr), C.size_t(size), &f), &f); err == nil {
		err = d.Sync(context.Background(), d.zeroing)
	}
	if err != nil {
		return 0, errors.Join(err, d.Free(addr))
	}
	return addr, nil
}

func (d *device) AllocPinned(size int) ([]byte, error) {
	memory, err := d.acquire(C.XCCL_PINNED, size)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(memory.pinned), size), nil
}

func (d *device) Free(addr uintptr) error { return d.freeWhenIdle(resource{C.XCCL_MEMORY, addr}) }

func (d *device) FreePinned(b []byte) error {
	return d.freeWhenIdle(resource{C.XCCL_PINNED, uintptr(unsafe.Pointer(unsafe.SliceData(b)))})
}

// freeWhenIdle frees r now if the device is idle, and otherwise leaves it to a later Free, a lack of memory, or Close.
func (d *device) freeWhenIdle(r resource) error {
	d.mu.Lock()
	d.unfreed = append(d.unfreed, r)
	d.mu.Unlock()
	if !d.launching.TryLock() {
		return nil
	}
	defer d.launching.Unlock()
	if !d.idle() {
		return nil
	}
	return d.freeNow()
}

func (d *device) idle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !slices.ContainsFunc(d.conns, (*conn).busy)
}

func (d *device) remember(c *conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conns = append(d.conns, c)
}

func (d *device) forget(c *conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conns = slices.DeleteFunc(d.conns, func(other *conn) bool { return other == c })
}

func (d *device) hasUnfreed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.unfreed) > 0
}

func (d *device) freeNow() error {
	d.mu.Lock()
	unfreed := d.unfreed
	d.unfreed = nil
	d.mu.Unlock()
	var errs []error
	for _, r := range unfreed {
		errs = append(errs, d.release(r))
	}
	return errors.Join(errs...)
}

func (d *device) NewStream() (hal.Stream, error) {
	s, err := d.acquire(C.XCCL_STREAM, 0)
	return hal.Stream(s.address), err
}

func (d *device) FreeStream(s hal.Stream) error {
	return d.release(resource{C.XCCL_STREAM, uintptr(s)})
}

// address returns where m is. Pinned and device memory share one address space.
func address(m hal.Mem) C.uintptr_t {
	if m.Addr != 0 {
		return C.uintptr_t(m.Addr)
	}
	return C.uintptr_t(uintptr(m.Ptr))
}

func (d *device) Copy(s hal.Stream, dst, src hal.Mem) error {
	var f failure
	return d.check(C.xccl_copy(d.c, C.uintptr_t(s), address(dst), address(src), C.size_t(src.Size), &f), &f)
}

func (d *device) Sync(ctx context.Context, s hal.Stream) error {
	var w poll.Waiter
	var f failure
	for {
		if outcome := C.xccl_stream_poll(d.c, C.uintptr_t(s), &f); outcome != pending {
			return d.check(outcome, &f)
		}
		if err := w.Pause(ctx); err != nil {
			return err
		}
	}
}

func (d *device) Close() error {
	err := errors.Join(d.freeNow(), d.FreeStream(d.zeroing))
	if d.stopWatch != nil {
		d.stopWatch()
	}
	return err
}
