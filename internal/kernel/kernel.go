// Package kernel does the arithmetic of reductions on the CPU.
//
// Every implementation (AVX-512, AVX2, NEON, portable Go) gives the same bits:
//
//   - Sources are folded in order. 8- and 16-bit floats are carried in float32 and rounded once, to
//     nearest even. Denormals are kept.
//   - Avg is a true division. Integers wrap, and their Avg truncates toward zero.
//   - Min and Max put -0 below +0, and give NaN if any source is NaN.
//   - Every NaN written is the positive quiet NaN with no payload.
//   - Float8 saturates: whatever is too large, an infinity too, becomes the largest finite value
//     of that sign (448 in E4M3, 57344 in E5M2).
//
// Buffers need only their element's alignment. Nothing here allocates or keeps a buffer. Callers
// check users' arguments first: a wrong type or length is a bug, and panics before any write.
// The purego build tag leaves out all assembly.
package kernel

import "github.com/ccl/ccl/hal"

// Reduce folds one or more srcs, each of len(dst) bytes, into dst in one pass. For Avg the sum is
// divided by ranks, which need not be len(srcs). dst may be exactly one of srcs, but must not
// overlap any in part.
func Reduce(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	reducePortable(t, op, dst, srcs, ranks)
}

// ReduceStream is Reduce with stores that bypass the cache, where the CPU has them. They are
// ordered before any store that follows the call.
func ReduceStream(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int) {
	reducePortable(t, op, dst, srcs, ranks)
}

// Widen converts all of src, 8- or 16-bit floats of type t, to float32 at the start of dst.
func Widen(t hal.DType, dst, src []byte) { widenPortable(t, view[float32](dst), src) }

// Narrow rounds all of src, float32 values, to the 8- or 16-bit float t at the start of dst.
func Narrow(t hal.DType, dst, src []byte) { narrowPortable(t, dst, view[float32](src)) }

// Stream is the built-in copy with stores that bypass the cache, where the CPU has them. They are
// ordered before any store that follows the call.
func Stream(dst, src []byte) { copy(dst, src) }

// Pause tells the CPU that the caller is in a spin loop.
func Pause() {}

// Name returns the implementation in use: "avx512", "avx2", "neon" or "portable".
func Name() string { return "portable" }
