package ccl

import (
	"fmt"
	"unsafe"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/kernel"
)

// Convert sets dst to scale times src. They are Go slices of one length and of any floating-point types, and are
// either the same buffer or apart. Anything else is [ErrInvalid]. It allocates nothing.
//
// Between two float64 buffers it computes in float64. Otherwise each product is rounded to float32, and then to the
// type of dst, to nearest even. Float8 saturates.
func Convert(dst, src Buffer, scale float64) error {
	if err := checkConversion(dst, src); err != nil {
		return newError("Convert", "", -1, err)
	}
	switch to, from := dst.DType(), src.DType(); {
	case dst.Len() == 0:
	case to == from && scale == 1:
		copy(dst.Bytes(), src.Bytes())
	case to == Float64 && from == Float64:
		result := elements[float64](dst)
		for i, x := range elements[float64](src) {
			result[i] = x * scale
		}
	case from == Float32 && scale == 1:
		fromFloat32(dst, src)
	case to == Float32 && from != Float64 && scale == 1:
		kernel.Widen(from, dst.Bytes(), src.Bytes())
	default:
		convertInBlocks(dst, src, scale)
	}
	return nil
}

func checkConversion(dst, src Buffer) error {
	if dst.Addr() != 0 || src.Addr() != 0 {
		return fmt.Errorf("%w: it works on Go slices only; use Comm.Copy to reach device memory", ErrInvalid)
	}
	to, err := dst.b.Mem("dst", nil)
	if err != nil {
		return err
	}
	from, err := src.b.Mem("src", nil)
	switch {
	case err != nil:
		return err
	case dst.Len() != src.Len():
		return fmt.Errorf("%w: dst has %d elements, but src has %d", ErrInvalid, dst.Len(), src.Len())
	case dst.Len() == 0:
	case !dst.DType().IsFloat() || !src.DType().IsFloat():
		return fmt.Errorf("%w: dst holds %v and src holds %v, but both must be floating-point types", ErrInvalid, dst.DType(), src.DType())
	case call.Overlap(to, from) && (!call.Same(to, from) || dst.DType() != src.DType()):
		return fmt.Errorf("%w: dst overlaps src, and is not the same buffer", ErrInvalid)
	}
	return nil
}

// convertInBlocks goes by way of float32, in blocks that stay in the first cache.
func convertInBlocks(dst, src Buffer, scale float64) {
	const block = 1024
	var spare, scales [block]float32 // the kernels multiply only vectors
	scales[0] = float32(scale)
	for n := 1; n < min(block, src.Len()); n *= 2 {
		copy(scales[n:], scales[:n])
	}
	for at := 0; at < src.Len(); at += block {
		n := min(block, src.Len()-at)
		in, out := src.Sub(at, at+n), dst.Sub(at, at+n)
		wide := out
		if out.DType() != Float32 {
			wide = Slice(spare[:n])
		}
		if in.DType() == Float64 {
			result := elements[float32](wide)
			for i, x := range elements[float64](in) {
				result[i] = float32(x * scale)
			}
		} else {
			if in.DType() != Float32 {
				kernel.Widen(in.DType(), wide.Bytes(), in.Bytes())
				in = wide
			}
			kernel.Reduce(Float32, Prod, wide.Bytes(), [][]byte{in.Bytes(), Slice(scales[:n]).Bytes()}, 1)
		}
		if out.DType() != Float32 {
			fromFloat32(out, wide)
		}
	}
}

// fromFloat32 converts src to another type.
func fromFloat32(dst, src Buffer) {
	if dst.DType() != Float64 {
		kernel.Narrow(dst.DType(), dst.Bytes(), src.Bytes())
		return
	}
	result := elements[float64](dst)
	for i, x := range elements[float32](src) {
		result[i] = float64(x)
	}
}

func elements[T float32 | float64](b Buffer) []T { return unsafe.Slice((*T)(b.b.Ptr), b.Len()) }
