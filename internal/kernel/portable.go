package kernel

import (
	"math"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

type (
	signed   interface{ int8 | int16 | int32 | int64 }
	unsigned interface {
		uint8 | uint16 | uint32 | uint64
	}
	float  interface{ float32 | float64 }
	number interface{ signed | unsigned | float }
)

// block is how many elements the portable code takes from each source at a time. Its accumulators
// stay in the first-level cache, so memory still sees one pass.
const block = 128

// view returns the whole elements in b.
func view[T number](b []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(T(0))))
}

func reducePortable(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	switch t {
	case hal.Int8:
		reduceInts[int8](op, dst, srcs, ranks)
	case hal.Int16:
		reduceInts[int16](op, dst, srcs, ranks)
	case hal.Int32:
		reduceInts[int32](op, dst, srcs, ranks)
	case hal.Int64:
		reduceInts[int64](op, dst, srcs, ranks)
	case hal.Uint8:
		reduceInts[uint8](op, dst, srcs, ranks)
	case hal.Uint16:
		reduceInts[uint16](op, dst, srcs, ranks)
	case hal.Uint32:
		reduceInts[uint32](op, dst, srcs, ranks)
	case hal.Uint64:
		reduceInts[uint64](op, dst, srcs, ranks)
	case hal.Float32:
		reduceFloats(op, dst, srcs, ranks, math.Float32frombits(nan32))
	case hal.Float64:
		reduceFloats(op, dst, srcs, ranks, math.Float64frombits(nan64))
	default:
		reduceNarrow(t, op, dst, srcs, ranks)
	}
}

func reduceInts[T integer](op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	all := view[T](dst)
	if op == hal.Avg {
		averageInts(all, srcs, ranks)
		return
	}
	for at := 0; at < len(all); at += block {
		fold(op, all[at:min(at+block, len(all))], srcs, at)
	}
}

func reduceFloats[T float](op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int, nan T) {
	all := view[T](dst)
	for at := 0; at < len(all); at += block {
		out := all[at:min(at+block, len(all))]
		fold(op, out, srcs, at)
		if op == hal.Avg {
			divide(out, T(ranks))
		}
		for i, x := range out {
			if x != x { //nolint:gocritic,staticcheck // true of NaN, with no conversion to float64
				out[i] = nan
			}
		}
	}
}

func reduceNarrow(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	var accs, nexts [block]float32
	size := t.Size()
	for from := 0; from < len(dst); from += block * size {
		to := min(from+block*size, len(dst))
		acc := accs[:(to-from)/size]
		widenPortable(t, acc, srcs[0][from:to])
		for _, src := range srcs[1:] {
			widenPortable(t, nexts[:], src[from:to])
			combine(op, acc, acc, nexts[:])
		}
		if op == hal.Avg {
			divide(acc, float32(ranks))
		}
		narrowPortable(t, dst[from:to], acc)
	}
}

// fold reduces at most a block of each source, from element at, into out. It writes an element of
// out only after it has read that element of every source.
func fold[T number](op hal.ReduceOp, out []T, srcs [][]byte, at int) {
	left := view[T](srcs[0])[at:]
	last := len(srcs) - 1
	if last == 0 {
		copy(out, left)
		return
	}
	if last > 1 {
		var acc [block]T
		for _, src := range srcs[1:last] {
			combine(op, acc[:len(out)], left, view[T](src)[at:])
			left = acc[:]
		}
	}
	combine(op, out, left, view[T](srcs[last])[at:])
}

func combine[T number](op hal.ReduceOp, out, a, b []T) {
	a, b = a[:len(out)], b[:len(out)]
	switch op {
	case hal.Sum, hal.Avg:
		for i := range out {
			out[i] = a[i] + b[i]
		}
	case hal.Prod:
		for i := range out {
			out[i] = a[i] * b[i]
		}
	case hal.Max:
		for i := range out {
			out[i] = max(a[i], b[i])
		}
	case hal.Min:
		for i := range out {
			out[i] = min(a[i], b[i])
		}
	}
}

func divide[T float](values []T, by T) {
	for i := range values {
		values[i] /= by
	}
}
