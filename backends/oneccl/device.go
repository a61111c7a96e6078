//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
)

// device is one rank's use of a GPU, in its platform's default context.
type device struct {
	shim       *C.one_shim
	ordinal    C.int
	hasFloat64 bool
	// zero stands in for the zero Stream. oneCCL takes a null queue to mean that the buffers are on the host.
	zero hal.Stream
}

// frees is for the whole process, since SYCL does not promise that a free returns while kernels are running.
var frees accel.Frees

func (d *device) Alloc(size int) (uintptr, error) {
	addr, err := result(C.one_alloc(d.shim, d.ordinal, C.size_t(size)))
	if e, ok := errors.AsType[*hal.VendorError](err); ok && e.Code == C.GOCCL_SYCL_NO_MEMORY && frees.Reclaim() == nil {
		return result(C.one_alloc(d.shim, d.ordinal, C.size_t(size)))
	}
	return addr, err
}

func (d *device) Free(addr uintptr) error {
	return frees.Free(func() error { return check(C.one_free(d.shim, d.ordinal, C.one_handle(addr))) })
}

func (d *device) AllocPinned(size int) ([]byte, error) {
	var memory unsafe.Pointer
	if err := check(C.one_alloc_pinned(d.shim, d.ordinal, C.size_t(size), &memory)); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(memory), size), nil
}

func (d *device) FreePinned(b []byte) error { return d.Free(uintptr(address(hal.HostMem(b)))) }

// address takes memory that is outside the Go heap.
func address(m hal.Mem) C.one_handle { return C.one_handle(cmp.Or(m.Addr, uintptr(m.Ptr))) }

func (d *device) NewStream() (hal.Stream, error) {
	queue, err := initialize(func() C.one_status { return C.one_new_queue(d.shim, d.ordinal) })
	return hal.Stream(queue), err
}

func (d *device) FreeStream(s hal.Stream) error {
	return check(C.one_free_queue(d.shim, C.one_handle(s)))
}

// CheckStream implements hal.StreamChecker. Given a queue that is not in order, oneCCL only logs that and goes on.
func (d *device) CheckStream(s hal.Stream) error {
	if s == 0 {
		return nil
	}
	if err := check(C.one_check_queue(d.shim, d.ordinal, C.one_handle(s))); err != nil {
		return fmt.Errorf("%w: stream %#x must point to an in-order sycl::queue of GPU %d, but %s",
			hal.ErrInvalid, uintptr(s), d.ordinal, err.Error())
	}
	return nil
}

func (d *device) queue(s hal.Stream) C.one_handle { return C.one_handle(cmp.Or(s, d.zero)) }

func (d *device) Copy(s hal.Stream, dst, src hal.Mem) error {
	return check(C.one_copy(d.shim, d.queue(s), address(dst), address(src), C.size_t(dst.Size)))
}

func (d *device) Sync(ctx context.Context, s hal.Stream) error {
	return accel.Sync(ctx, func() (bool, error) { return d.pollStream(s) })
}

// pollStream keeps back a failure of queued work while the queue runs, as SYCL goes on with the work behind it.
// The shim repeats the failure once the queue is idle.
func (d *device) pollStream(s hal.Stream) (bool, error) {
	state, err := result(C.one_poll_queue(d.shim, d.queue(s)))
	if state == C.ONE_RUNNING {
		return false, nil
	}
	return state == C.ONE_IDLE, err
}

func (d *device) pollEvent(e accel.Event) (bool, error) {
	done, err := result(C.one_poll_event(d.shim, C.one_handle(e)))
	return done != 0, err
}

func (d *device) Close() error { return errors.Join(d.FreeStream(d.zero), frees.Free()) }
