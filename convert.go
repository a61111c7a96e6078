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
	if err := checkConversion(&dst.b, &src.b); err != nil {
		return newError("Convert", "", -1, err)
	}
	out, in := dst.Bytes(), src.Bytes()
	switch to, from := dst.DType(), src.DType(); {
	case len(in) == 0:
	case to == from && scale == 1:
		copy(out, in)
	case to == Float64 && from == Float64:
		result := view[float64](out)
		for i, x := range view[float64](in) {
			result[i] = x * scale
		}
	case from == Float32 && scale == 1:
		fromFloat32(to, out, in)
	case to == Float32 && from != Float64 && scale == 1:
		kernel.Widen(from, out, in)
	default:
		convertInBlocks(to, out, from, in, scale)
	}
	return nil
}

func checkConversion(dst, src *call.Buffer) error {
	if dst.Addr != 0 || src.Addr != 0 {
		return fmt.Errorf("%w: it works on Go slices only; use Comm.Copy to reach device memory", ErrInvalid)
	}
	to, err := dst.Mem("dst", nil)
	if err != nil {
		return err
	}
	from, err := src.Mem("src", nil)
	switch {
	case err != nil:
		return err
	case dst.Len != src.Len:
		return fmt.Errorf("%w: dst has %d elements, but src has %d", ErrInvalid, dst.Len, src.Len)
	case dst.Len == 0:
	case !dst.DType.IsFloat() || !src.DType.IsFloat():
		return fmt.Errorf("%w: dst holds %v and src holds %v, but both must be floating-point types", ErrInvalid, dst.DType, src.DType)
	case call.Overlap(to, from) && (!call.Same(to, from) || dst.DType != src.DType):
		return fmt.Errorf("%w: dst overlaps src, and is not the same buffer", ErrInvalid)
	}
	return nil
}

// convertInBlocks goes by way of float32, in blocks that stay in the first cache.
func convertInBlocks(to DType, dst []byte, from DType, src []byte, scale float64) {
	const block = 1024
	var spare, scales [block]float32 // the kernels multiply only vectors
	left := len(src) / from.Size()
	scales[0] = float32(scale)
	for n := 1; n < min(block, left); n *= 2 {
		copy(scales[n:], scales[:n])
	}
	for ; left > 0; left -= block {
		n := min(block, left)
		in, out := src[:n*from.Size()], dst[:n*to.Size()]
		src, dst = src[len(in):], dst[len(out):]
		wide := out
		if to != Float32 {
			wide = view[byte](spare[:n])
		}
		if from == Float64 {
			result := view[float32](wide)
			for i, x := range view[float64](in) {
				result[i] = float32(x * scale)
			}
		} else {
			if from != Float32 {
				kernel.Widen(from, wide, in)
				in = wide
			}
			kernel.Reduce(Float32, Prod, wide, [][]byte{in, view[byte](scales[:n])}, 1)
		}
		if to != Float32 {
			fromFloat32(to, out, wide)
		}
	}
}

// fromFloat32 converts src to another type.
func fromFloat32(to DType, dst, src []byte) {
	if to != Float64 {
		kernel.Narrow(to, dst, src)
		return
	}
	result := view[float64](dst)
	for i, x := range view[float32](src) {
		result[i] = float64(x)
	}
}

// view returns the memory of s, which is aligned for To, as elements of that type.
func view[To, From byte | float32 | float64](s []From) []To {
	n := len(s) * int(unsafe.Sizeof(From(0))) / int(unsafe.Sizeof(To(0)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), n)
}
