package kernel

import (
	"unsafe"

	"github.com/ccl/ccl/hal"
)

const (
	groupSize = 4       // sources that are read side by side
	groupRun  = 8 << 10 // bytes of each before it is the next group's turn
)

// foldsInGroups leaves out the 8- and 16-bit floats, which would be rounded after each group.
func foldsInGroups(t hal.DType, sources, bytes int) bool {
	return sources > 2*groupSize && bytes >= groupRun/2 && (!t.IsFloat() || t.Size() >= 4)
}

// reduceInGroups folds many sources a few at a time, since a core can prefetch only so many streams. What has been
// folded so far stays in the first-level cache, so memory still sees one pass.
func (m *implementation) reduceInGroups(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int, stream bool) {
	var carried [groupRun / 8]uint64
	var group [1 + groupSize][]byte
	partial, final := m.kernels[t][op], m.kernels[t][op]
	if op == hal.Avg {
		partial = m.kernels[t][hal.Sum]
	}
	for at := 0; at < len(dst); at += groupRun {
		end := min(at+groupRun, len(dst))
		carry := unsafe.Slice((*byte)(unsafe.Pointer(&carried)), end-at)
		group[0] = srcs[0][at:end]
		for rest := srcs[1:]; len(rest) > 0; group[0] = carry {
			n := min(groupSize, len(rest))
			for i, src := range rest[:n] {
				group[1+i] = src[at:end]
			}
			if rest = rest[n:]; len(rest) > 0 {
				reduceWith(partial, carry, group[:1+n], t.Size(), ranks, false)
			} else {
				reduceWith(final, dst[at:end], group[:1+n], t.Size(), ranks, stream)
			}
		}
	}
}
