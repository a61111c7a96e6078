//go:build cgo && linux

package xccl

/*
#cgo noescape xccl_copy
#cgo nocallback xccl_copy
#cgo noescape xccl_stream_poll
#cgo nocallback xccl_stream_poll
#cgo noescape xccl_stream_capturing
#cgo nocallback xccl_stream_capturing
#include "xccl.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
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

	// ending counts the conns that are closed or were never opened, but that the library has yet to let go of.
	ending sync.WaitGroup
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
	if err := accel.CheckOrdinal(ordinal, count, "device", "start one rank for each device, or set GOCCL_DEVICE"); err != nil {
		return nil, err
	}
	for name, value := range b.vendor.Environment {
		if os.Getenv(name) == "" {
			if err := os.Setenv(name, value); err != nil {
				return nil, err
			}
		}
	}
	d := &device{lib: l, log: s.Logger}
	if d.deviceInfo, err = l.describe(ordinal); err != nil {
		return nil, err
	}
	if d.c, err = l.devices.Get(ordinal, l.retain); err != nil {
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
	if outcome == failed && f.code == C.XCCL_NO_MEMORY {
		if err := frees.Reclaim(); err != nil {
			return out, err
		}
		f = failure{}
		outcome = C.xccl_acquire(d.c, kind, C.size_t(size), &out, &f)
	}
	return out, d.check(outcome, &f)
}

func (d *device) release(kind C.enum_xccl_resource, handle uintptr) error {
	var f failure
	return d.check(C.xccl_release(d.c, kind, C.uintptr_t(handle), &f), &f)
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

func (d *device) Free(addr uintptr) error {
	return frees.Free(func() error { return d.release(C.XCCL_MEMORY, addr) })
}

func (d *device) FreePinned(b []byte) error {
	addr := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return frees.Free(func() error { return d.release(C.XCCL_PINNED, addr) })
}

func (d *device) NewStream() (hal.Stream, error) {
	s, err := d.acquire(C.XCCL_STREAM, 0)
	return hal.Stream(s.address), err
}

func (d *device) FreeStream(s hal.Stream) error {
	return d.release(C.XCCL_STREAM, uintptr(s))
}

// CheckStream implements hal.StreamChecker.
func (d *device) CheckStream(s hal.Stream) error {
	if s == C.XCCL_STREAM_PER_THREAD {
		return fmt.Errorf("%w: the per-thread stream is another one on each thread, and goroutines move between threads; "+
			"pass a stream that you created", hal.ErrInvalid)
	}
	var f failure
	switch outcome := C.xccl_stream_capturing(d.c, C.uintptr_t(s), &f); {
	case outcome == pending, f.code == C.XCCL_CAPTURE_IMPLICIT:
		return fmt.Errorf("%w: stream %#x is capturing a graph, or waits for one that is; end the capture first", hal.ErrInvalid, uintptr(s))
	case f.code == C.XCCL_INVALID_HANDLE:
		return fmt.Errorf("%w: %#x is not a stream", hal.ErrInvalid, uintptr(s))
	default:
		return d.check(outcome, &f)
	}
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
	return accel.Sync(ctx, func() (bool, error) {
		var f failure
		outcome := C.xccl_stream_poll(d.c, C.uintptr_t(s), &f)
		return outcome == done, d.check(outcome, &f)
	})
}

// Close waits a while for the library to let go of the conns, since the process may exit next, and with it would go
// what the library has yet to send.
func (d *device) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
	defer cancel()
	go func() {
		defer cancel()
		d.ending.Wait()
	}()
	<-ctx.Done()
	err := errors.Join(frees.Free(), d.FreeStream(d.zeroing))
	if d.stopWatch != nil {
		d.stopWatch()
	}
	return err
}
