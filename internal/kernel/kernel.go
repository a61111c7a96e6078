// Package kernel does the arithmetic of reductions on the CPU.
//
// Every implementation (AVX-512, AVX2, NEON, portable Go) gives the same bits:
//
//   - Sources are folded in order. 8- and 16-bit floats are carried in float32 and rounded once, to
//     nearest even. Denormals are kept.
//   - Avg is a true division. Sums and products of integers wrap. Their Avg is the true mean, truncated toward zero.
//   - Min and Max put -0 below +0, and give NaN if any source is NaN.
//   - Every NaN written is the positive quiet NaN with no payload.
//   - Float8 saturates: whatever is too large, an infinity too, becomes the largest finite value
//     of that sign (448 in E4M3, 57344 in E5M2).
//
// Buffers need only their element's alignment. Nothing here allocates or keeps a buffer. Callers
// check users' arguments first: a wrong type or length is a bug, and panics before any write.
// The purego build tag leaves out all assembly.
package kernel

import (
	"unsafe"

	"github.com/ccl/ccl/hal"
)

//go:generate go run -C gen .

// Reduce folds one or more srcs, each of len(dst) bytes, into dst in one pass. For Avg the sum is
// divided by ranks, which need not be len(srcs). dst may be exactly one of srcs, but must not
// overlap any in part.
func Reduce(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	best.reduce(t, op, dst, srcs, ranks, false)
}

// ReduceStream is Reduce with stores that bypass the cache, on amd64. They are ordered before any
// store that follows the call. It pays when dst is too large to stay in the cache.
func ReduceStream(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	best.reduce(t, op, dst, srcs, ranks, canStream)
}

// ReduceAndCopy folds a and b into dst, as ReduceStream does if stream is set, and does copy(to, from), which share
// no memory with them. On amd64 one loop does both, so that memory is read and written at once.
func ReduceAndCopy(t hal.DType, op hal.ReduceOp, dst, a, b []byte, ranks int, to, from []byte, stream bool) {
	best.reduceAndCopy(t, op, dst, a, b, ranks, to, from, stream && canStream)
}

// Widen converts all of src, 8- or 16-bit floats of type t, to float32 at the start of dst.
// The two must not overlap.
func Widen(t hal.DType, dst, src []byte) { best.widen(t, dst, src) }

// Narrow rounds all of src, float32 values, to the 8- or 16-bit float t at the start of dst.
// The two must not overlap.
func Narrow(t hal.DType, dst, src []byte) { best.narrow(t, dst, src) }

// Stream is the built-in copy with stores that bypass the cache, on amd64. They are ordered before
// any store that follows the call. It pays when dst is too large to stay in the cache.
func Stream(dst, src []byte) { best.stream(dst, src) }

// Pause tells the CPU that the caller is in a spin loop.
func Pause() { pause() }

// Claim hints that the cache line at that address is about to be written.
func Claim(line unsafe.Pointer) { claim(line) }

// Name returns the implementation in use: "avx512", "avx2", "neon" or "portable".
func Name() string { return best.name }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
