//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"unsafe"

	"github.com/ccl/ccl/backends/internal/dl"
)

// lists is the C memory of one batch. It stays unchanged until the batch has succeeded, since HCCL does not say when
// it has done reading.
type lists struct {
	steps []C.cann_step
	words []C.uint64_t
	items []C.cann_item
}

func (l *lists) load(b *C.cann_batch, p *program) {
	b.nsteps, b.steps = C.uint32_t(len(p.steps)), fill(&l.steps, p.steps)
	b.words, b.items = fill(&l.words, p.words), fill(&l.items, p.items)
}

func (l *lists) free() {
	dl.Free(unsafe.SliceData(l.steps))
	dl.Free(unsafe.SliceData(l.words))
	dl.Free(unsafe.SliceData(l.items))
}

func fill[T any](room *[]T, src []T) *T {
	*room = dl.Grow(*room, len(src))
	copy(*room, src)
	return unsafe.SliceData(*room)
}
