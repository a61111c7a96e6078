//go:build hccl && cgo

package hccl

/*
#include <stdlib.h>
#include "binding.h"
*/
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

// batch is a program on its way through a stream, and the event that marks its end. It is used again and again.
// Its lists are in C memory and stay unchanged until then, since HCCL does not say when it has done reading them.
type batch struct {
	c      *C.cann_batch
	ticket hal.Ticket
	marked bool // its event was recorded

	steps []C.cann_step
	words []C.uint64_t
	items []C.cann_item
}

func newBatch(d *device) (*batch, error) {
	event, err := result(C.cann_new_event(d.c))
	if err != nil {
		return nil, err
	}
	b := &batch{c: &allocate[C.cann_batch](1)[0]}
	b.c.device, b.c.event = d.c, C.cann_handle(event)
	return b, nil
}

func (b *batch) load(p *program) {
	b.c.nsteps = C.uint32_t(len(p.steps))
	b.c.steps = fill(&b.steps, p.steps)
	b.c.words = fill(&b.words, p.words)
	b.c.items = fill(&b.items, p.items)
}

// stop leaves out the calls that the thread issuing b has not begun.
func (b *batch) stop() { atomic.StoreInt32((*int32)(&b.c.stop), 1) }

func (b *batch) free() error {
	err := check(C.cann_free_event(b.c.device, b.c.event))
	C.free(unsafe.Pointer(b.c.steps))
	C.free(unsafe.Pointer(b.c.words))
	C.free(unsafe.Pointer(b.c.items))
	C.free(unsafe.Pointer(b.c))
	return err
}

// fill copies src into the C memory *room, replacing that if it is too small.
func fill[T any](room *[]T, src []T) *T {
	if len(src) > len(*room) {
		C.free(unsafe.Pointer(unsafe.SliceData(*room)))
		*room = allocate[T](2 * len(src))
	}
	copy(*room, src)
	return unsafe.SliceData(*room)
}

// allocate returns zeroed C memory.
func allocate[T any](n int) []T {
	size := n * int(unsafe.Sizeof(*new(T)))
	memory := C.malloc(C.size_t(size))
	clear(unsafe.Slice((*byte)(memory), size))
	return unsafe.Slice((*T)(memory), n)
}

// familiar is the set of calls that a communicator has made, in as much detail as may decide which peers HCCL
// connects to.
type familiar map[shape]struct{}

type shape struct {
	count           uint64
	call, dtype, op int32
	peer            uint32
	inPlace         bool
}

const maxFamiliar = 4096

func (f familiar) has(p *program) bool {
	for _, s := range p.shapes {
		if _, ok := f[s]; !ok {
			return false
		}
	}
	return !p.irregular
}

func (f familiar) add(p *program) {
	if len(f) > maxFamiliar {
		clear(f)
	}
	for _, s := range p.shapes {
		f[s] = struct{}{}
	}
}
