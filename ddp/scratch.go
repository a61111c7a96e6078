package ddp

import (
	"context"
	"slices"
	"unsafe"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/kernel"
)

// chunkLen is the number of elements that the host works on at a time: few enough to stay in the cache, and enough
// to make a copy from a device worth its latency.
const chunkLen = 32 << 10

// scratch is host memory for arithmetic on buffers, wherever those are.
type scratch struct {
	in, out []byte    // a chunk of a buffer on a device
	wide    []float32 // a chunk as float32
	factors []float32 // one factor repeated, since the kernels multiply only vectors
}

// view returns the memory of s, which is aligned for To, as elements of that type.
func view[To, From byte | float32 | float64](s []From) []To {
	n := len(s) * int(unsafe.Sizeof(From(0))) / int(unsafe.Sizeof(To(0)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), n)
}

// alignedBytes returns n bytes that can hold elements of any type.
func alignedBytes(n int) []byte { return view[byte](make([]float64, (n+7)/8))[:n] }

var unwrap = call.Unwrapper[ccl.Buffer]()

// onHost returns b's own memory if that is a Go slice, and otherwise as much of spare.
func onHost(b ccl.Buffer, spare []byte) []byte {
	size := b.Len() * b.DType().Size()
	if b.Addr() != 0 {
		return spare[:size]
	}
	return unsafe.Slice((*byte)(unwrap(b).Ptr), size)
}

func (s *scratch) prepare() {
	if s.in == nil {
		s.in, s.out = alignedBytes(8*chunkLen), alignedBytes(8*chunkLen)
		s.wide, s.factors = make([]float32, chunkLen), make([]float32, 1024)
	}
}

// read returns the bytes of b, which has at most chunkLen elements. They are valid until the next read.
func (s *scratch) read(ctx context.Context, c *ccl.Comm, b ccl.Buffer) ([]byte, error) {
	s.prepare()
	data := onHost(b, s.in)
	if b.Addr() == 0 {
		return data, nil
	}
	return data, c.Copy(ctx, ccl.SliceAs(data, b.DType()), b)
}

// transfer sets dst to factor times src. They have one length and any floating-point types, and may be the same.
// A factor of 0 gives zeros whatever src holds.
func (s *scratch) transfer(ctx context.Context, c *ccl.Comm, dst, src ccl.Buffer, factor float64) error {
	from, to := src.DType(), dst.DType()
	if from == to && factor == 1 {
		return c.Copy(ctx, dst, src)
	}
	for at := 0; at < src.Len(); at += chunkLen {
		end := min(at+chunkLen, src.Len())
		in, err := s.read(ctx, c, src.Sub(at, end))
		if err != nil {
			return err
		}
		out := onHost(dst.Sub(at, end), s.out)
		s.convert(out, to, in, from, factor)
		if dst.Addr() != 0 {
			if err := c.Copy(ctx, dst.Sub(at, end), ccl.SliceAs(out, to)); err != nil {
				return err
			}
		}
	}
	return nil
}

// convert is transfer for one chunk on the host. Between different types it goes by way of float32.
func (s *scratch) convert(out []byte, to ccl.DType, in []byte, from ccl.DType, factor float64) {
	wide := s.wide[:len(in)/from.Size()]
	if to == ccl.Float32 {
		wide = view[float32](out)
	}
	switch {
	case factor == 0:
		clear(out)
		return
	case from == ccl.Float64 && to == ccl.Float64:
		result := view[float64](out)
		for i, x := range view[float64](in) {
			result[i] = x * factor
		}
		return
	case from == ccl.Float64:
		for i, x := range view[float64](in) {
			wide[i] = float32(x * factor)
		}
	case from == ccl.Float32 && factor == 1 && to != from:
		wide = view[float32](in)
	case from == ccl.Float32:
		s.multiply(view[byte](wide), in, factor)
	default:
		kernel.Widen(from, view[byte](wide), in)
		if factor != 1 {
			s.multiply(view[byte](wide), view[byte](wide), factor)
		}
	}
	if to == ccl.Float64 {
		result := view[float64](out)
		for i, x := range wide {
			result[i] = float64(x)
		}
	} else if to != ccl.Float32 {
		kernel.Narrow(to, out, view[byte](wide))
	}
}

// multiply works on float32 values.
func (s *scratch) multiply(dst, src []byte, factor float64) {
	if s.factors[0] != float32(factor) {
		for i := range s.factors {
			s.factors[i] = float32(factor)
		}
	}
	factors := view[byte](s.factors)
	for block := range slices.Chunk(src, len(factors)) {
		kernel.Reduce(ccl.Float32, ccl.Prod, dst[:len(block)], [][]byte{block, factors[:len(block)]}, 1)
		dst = dst[len(block):]
	}
}
