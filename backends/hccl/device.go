//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
)

// device is one rank's use of an NPU, in its default context.
type device struct {
	lib  *library
	c    C.cann_device
	chip string
	// zero stands in for the zero Stream, which HCCL refuses.
	zero hal.Stream
	// joining is held while a communicator is made: HCCL makes a device's communicators one at a time.
	joining chan struct{}
	// holds counts the device's owner and each communicator, including any whose making outlasted its Open.
	holds atomic.Int32

	mu      sync.RWMutex                 // an abort holds it, so that no copy is queued or found complete meanwhile
	streams map[hal.Stream]*streamCopies // those made here
}

// streamCopies counts the copies on a stream. After an abort the stream is idle whether they ran or not.
type streamCopies struct {
	queued, completed atomic.Uint64
	dropped           atomic.Bool
}

var errCopyDropped = fmt.Errorf("%w: the NPU's work was aborted before this copy had finished", hal.ErrBackend)

func openDevice(lib *library, ordinal int) (*device, error) {
	handle, err := initialize(func() C.cann_status { return C.cann_open_device(lib.api, C.int32_t(ordinal)) })
	if err != nil {
		return nil, err
	}
	d := &device{
		lib:     lib,
		c:       C.cann_device{api: lib.api, context: C.cann_handle(handle), ordinal: C.int32_t(ordinal)},
		chip:    lib.chip(),
		joining: make(chan struct{}, 1),
		streams: map[hal.Stream]*streamCopies{},
	}
	d.holds.Store(1)
	if d.zero, err = d.NewStream(); err != nil {
		return nil, errors.Join(err, check(C.cann_close_device(d.c)))
	}
	return d, nil
}

func (d *device) Alloc(size int) (uintptr, error) {
	d.mu.RLock() // an abort could drop the zeroing
	defer d.mu.RUnlock()
	return result(C.cann_alloc(d.c, C.size_t(size)))
}

func (d *device) Free(addr uintptr) error { return check(C.cann_free(d.c, C.cann_address(addr))) }

func (d *device) AllocPinned(size int) ([]byte, error) {
	var memory unsafe.Pointer
	if err := check(C.cann_alloc_pinned(d.c, C.size_t(size), &memory)); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(memory), size), nil
}

func (d *device) FreePinned(b []byte) error {
	return check(C.cann_free_pinned(d.c, C.cann_address(uintptr(unsafe.Pointer(unsafe.SliceData(b))))))
}

func (d *device) NewStream() (hal.Stream, error) {
	s, err := result(C.cann_new_stream(d.c))
	if err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.streams[hal.Stream(s)] = new(streamCopies)
	return hal.Stream(s), nil
}

func (d *device) FreeStream(s hal.Stream) error {
	d.mu.Lock()
	delete(d.streams, s)
	d.mu.Unlock()
	return check(C.cann_free_stream(d.c, C.cann_handle(s)))
}

// CheckStream implements hal.StreamChecker. It also sets s to stop on failure, without which Wait could not tell
// a failed task from a finished one.
func (d *device) CheckStream(s hal.Stream) error {
	if s == 0 {
		return nil
	}
	capturing, err := result(C.cann_adopt_stream(d.c, C.cann_handle(s)))
	if err != nil {
		return fmt.Errorf("%w: stream %#x must be of NPU %d's default context and able to stop on failure, but %s",
			hal.ErrInvalid, uintptr(s), d.c.ordinal, err.Error())
	}
	if capturing != 0 {
		return fmt.Errorf("%w: stream %#x is capturing a graph, which cannot hold ccl's calls", hal.ErrInvalid, uintptr(s))
	}
	return nil
}

func (d *device) resolve(s hal.Stream) C.cann_handle {
	if s == 0 {
		s = d.zero
	}
	return C.cann_handle(s)
}

func (d *device) Copy(s hal.Stream, dst, src hal.Mem) error {
	to, from, kind := dst.Addr, src.Addr, C.int(C.CANN_DEVICE_TO_DEVICE)
	switch {
	case to == 0:
		to, kind = uintptr(dst.Ptr), C.CANN_DEVICE_TO_HOST
	case from == 0:
		from, kind = uintptr(src.Ptr), C.CANN_HOST_TO_DEVICE
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if copies := d.streams[hal.Stream(d.resolve(s))]; copies != nil {
		defer copies.queued.Add(1)
	}
	return check(C.cann_copy(d.c, d.resolve(s), C.cann_address(to), C.cann_address(from), C.size_t(dst.Size), kind))
}

func (d *device) Sync(ctx context.Context, s hal.Stream) error {
	return accel.Sync(ctx, func() (bool, error) {
		d.mu.RLock()
		defer d.mu.RUnlock()
		idle, err := d.pollStream(d.resolve(s))
		if copies := d.streams[hal.Stream(d.resolve(s))]; idle && copies != nil && copies.dropped.Swap(false) {
			err = errCopyDropped
		}
		return idle, err
	})
}

// pollStream reports whether s is idle, and if so counts its copies as completed. mu is held.
func (d *device) pollStream(s C.cann_handle) (bool, error) {
	copies := d.streams[hal.Stream(s)]
	if copies == nil {
		copies = new(streamCopies)
	}
	queued := copies.queued.Load()
	idle, err := result(C.cann_poll_stream(d.c, s))
	if idle != 0 {
		copies.completed.Store(queued)
	}
	return idle != 0, err
}

// Close gives up one hold. The last releases the device.
func (d *device) Close() error {
	if d.holds.Add(-1) != 0 {
		return nil
	}
	return errors.Join(d.FreeStream(d.zero), check(C.cann_close_device(d.c)))
}
