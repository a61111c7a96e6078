package ddp

import (
	"context"
	"slices"
	"unsafe"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/kernel"
)

// chunkLen is the number of elements that the host works on at a time: few enough to stay in the cache, and enough
// to make a copy from a device worth its latency.
const chunkLen = 32 << 10

// scratch is host memory for arithmetic on buffers, wherever those are.
type scratch struct {
	raw     []float64 // a chunk in its own type
	wide    []float32 // the same as float32
	factors []float32 // one factor repeated, since the kernels multiply only vectors
}

func bytesOf[T float32 | float64](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(T(0))))
}

// alignedBytes returns n bytes that can hold elements of any type.
func alignedBytes(n int) []byte { return bytesOf(make([]float64, (n+7)/8))[:n] }

// chunk returns room for n elements of t, at most chunkLen.
func (s *scratch) chunk(n int, t ccl.DType) []byte {
	if s.raw == nil {
		s.raw, s.wide, s.factors = make([]float64, chunkLen), make([]float32, chunkLen), make([]float32, 1024)
	}
	return bytesOf(s.raw)[:n*t.Size()]
}

// transfer sets dst to factor times src. They have one length and any floating-point types, and may be the same.
// A factor of 0 gives zeros whatever src holds.
func (s *scratch) transfer(ctx context.Context, c *ccl.Comm, dst, src ccl.Buffer, factor float64) error {
	from, to := src.DType(), dst.DType()
	if from == to && factor == 1 {
		return c.Copy(ctx, dst, src)
	}
	for at := 0; at < src.Len(); at += chunkLen {
		n := min(chunkLen, src.Len()-at)
		in, out := s.chunk(n, from), s.chunk(n, to)
		if factor == 0 {
			clear(out)
		} else {
			if err := c.Copy(ctx, ccl.SliceAs(in, from), src.Sub(at, at+n)); err != nil {
				return err
			}
			s.convert(n, to, from, factor)
		}
		if err := c.Copy(ctx, dst.Sub(at, at+n), ccl.SliceAs(out, to)); err != nil {
			return err
		}
	}
	return nil
}

// convert multiplies the n elements of the chunk and changes their type.
func (s *scratch) convert(n int, to, from ccl.DType, factor float64) {
	raw, wide := s.raw[:n], s.wide[:n]
	switch {
	case from == ccl.Float64 && to == ccl.Float64:
		for i := range raw {
			raw[i] *= factor
		}
		return
	case from == ccl.Float32 && to == ccl.Float32:
		s.multiply(s.chunk(n, from), s.chunk(n, from), factor)
		return
	case from == ccl.Float64:
		for i, x := range raw {
			wide[i] = float32(x * factor)
		}
	case from == ccl.Float32:
		s.multiply(bytesOf(wide), s.chunk(n, from), factor)
	default:
		kernel.Widen(from, bytesOf(wide), s.chunk(n, from))
		if factor != 1 {
			s.multiply(bytesOf(wide), bytesOf(wide), factor)
		}
	}
	switch to {
	case ccl.Float64:
		for i, x := range wide {
			raw[i] = float64(x)
		}
	case ccl.Float32:
		copy(s.chunk(n, to), bytesOf(wide))
	default:
		kernel.Narrow(to, s.chunk(n, to), bytesOf(wide))
	}
}

// multiply works on float32 values.
func (s *scratch) multiply(dst, src []byte, factor float64) {
	if s.factors[0] != float32(factor) {
		for i := range s.factors {
			s.factors[i] = float32(factor)
		}
	}
	factors := bytesOf(s.factors)
	for block := range slices.Chunk(src, len(factors)) {
		kernel.Reduce(ccl.Float32, ccl.Prod, dst[:len(block)], [][]byte{block, factors[:len(block)]}, 1)
		dst = dst[len(block):]
	}
}
