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
