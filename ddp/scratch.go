package ddp

import (
	"context"
	"unsafe"

	"github.com/ccl/ccl"
)

// chunkLen is the number of elements that the host works on at a time: few enough to stay in the cache, and enough
// to make a copy from a device worth its latency.
const chunkLen = 32 << 10

// scratch is host memory for arithmetic on buffers in device memory: a chunk that is read, and one that is written.
type scratch struct{ in, out []float64 }

// hostBuffer describes n elements of t at the start of memory, whose type aligns it for any other.
func hostBuffer(memory []float64, n int, t ccl.DType) ccl.Buffer {
	return ccl.SliceAs(memory, t).Sub(0, n)
}

func hostMemory(n int, t ccl.DType) ccl.Buffer {
	return hostBuffer(make([]float64, (n*t.Size()+7)/8), n, t)
}

// elements returns the memory of b, a Go slice of T.
func elements[T float32 | float64](b ccl.Buffer) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b.Bytes()))), b.Len())
}

// chunk describes n elements of t in spare, which it makes on first use.
func chunk(spare *[]float64, n int, t ccl.DType) ccl.Buffer {
	if *spare == nil {
		*spare = make([]float64, chunkLen)
	}
	return hostBuffer(*spare, n, t)
}

// onHost returns the chunk b if it is a Go slice, and otherwise as much of spare.
func onHost(b ccl.Buffer, spare *[]float64) ccl.Buffer {
	if b.Addr() == 0 {
		return b
	}
	return chunk(spare, b.Len(), b.DType())
}

// read returns the contents of the chunk b as a Go slice, which is valid until the next read.
func (s *scratch) read(ctx context.Context, c *ccl.Comm, b ccl.Buffer) (ccl.Buffer, error) {
	if b.Addr() == 0 {
		return b, nil
	}
	data := onHost(b, &s.in)
	return data, c.Copy(ctx, data, b)
}

// wide returns the type in which the host computes on elements of t.
func wide(t ccl.DType) ccl.DType {
	if t == ccl.Float64 {
		return t
	}
	return ccl.Float32
}

// readWide is read with the result in the wide type.
func (s *scratch) readWide(ctx context.Context, c *ccl.Comm, b ccl.Buffer) (ccl.Buffer, error) {
	data, err := s.read(ctx, c, b)
	if err != nil || data.DType() == wide(data.DType()) {
		return data, err
	}
	result := chunk(&s.out, b.Len(), ccl.Float32)
	return result, ccl.Convert(result, data, 1)
}

// transfer sets dst to factor times src. They have one length and any floating-point types, and may be the same.
// A factor of 0 gives zeros whatever src holds.
func (s *scratch) transfer(ctx context.Context, c *ccl.Comm, dst, src ccl.Buffer, factor float64) error {
	if src.DType() == dst.DType() && factor == 1 {
		return c.Copy(ctx, dst, src)
	}
	for at := 0; at < src.Len(); at += chunkLen {
		end := min(at+chunkLen, src.Len())
		in, err := s.read(ctx, c, src.Sub(at, end))
		if err != nil {
			return err
		}
		out := onHost(dst.Sub(at, end), &s.out)
		if factor == 0 {
			clear(out.Bytes())
		} else if err := ccl.Convert(out, in, factor); err != nil {
			return err
		}
		if dst.Addr() != 0 {
			if err := c.Copy(ctx, dst.Sub(at, end), out); err != nil {
				return err
			}
		}
	}
	return nil
}
