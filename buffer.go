package ccl

import (
	"reflect"
	"unsafe"

	"github.com/ccl/ccl/internal/call"
)

// Buffer describes elements in a Go slice or in device memory; it owns none. The zero Buffer is empty and of
// any type. One made with bad bounds, byte length or alignment has no elements, and is [ErrInvalid] when used.
type Buffer struct {
	_ [0]func() // not comparable
	b call.Buffer
}

// Element is a Go type that has a [DType] of its own. Named types are left out,
// so that a framework's half-precision type is never summed as the uint16 beneath it.
type Element interface {
	int8 | int16 | int32 | int64 | int | uint8 | uint16 | uint32 | uint64 | uint | float32 | float64
}

// Number is an [Element], or a named type with one beneath it.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uint | ~float32 | ~float64
}

const wordSteps = DType(unsafe.Sizeof(0) / 8) // from the 32-bit type to that of int and uint

var dtypeOfKind = [...]DType{
	reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64, reflect.Int: Int32 + wordSteps,
	reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64, reflect.Uint: Uint32 + wordSteps,
	reflect.Float32: Float32, reflect.Float64: Float64,
}

// Slice describes s.
func Slice[T Element](s []T) Buffer {
	b := call.Buffer{Len: len(s), DType: dtypeOfKind[reflect.TypeFor[T]().Kind()]}
	if len(s) > 0 {
		b.Ptr = unsafe.Pointer(&s[0])
	}
	return Buffer{b: b}
}

// SliceAs describes the memory of s as elements of t, as in SliceAs(halves, BFloat16).
// The memory must be aligned for t and hold a whole number of them.
func SliceAs[T Number](s []T, t DType) Buffer {
	var element T
	return Buffer{b: call.GoBuffer(unsafe.Pointer(unsafe.SliceData(s)), len(s)*int(unsafe.Sizeof(element)), t)}
}

// DevicePtr describes n elements of t at a device address, such as a framework's tensor.
// On a backend without a device, they must lie within a result of [Comm.Alloc].
func DevicePtr(addr uintptr, n int, t DType) Buffer { return Buffer{b: call.DeviceBuffer(addr, n, t)} }

// Len returns the number of elements.
func (b Buffer) Len() int { return b.b.Len }

// DType returns the type of the elements. It is 0 for the zero Buffer.
func (b Buffer) DType() DType { return b.b.DType }

// Sub describes the elements from index from up to, but not including, index to.
func (b Buffer) Sub(from, to int) Buffer { return Buffer{b: b.b.Sub(from, to)} }

// Addr returns the device address of the first element, for kernels. It is 0 for a Go slice.
func (b Buffer) Addr() uintptr { return b.b.Addr }

// Bytes returns the memory of a Go slice, not a copy of it. It is nil for device memory, which [Comm.Copy] reads.
func (b Buffer) Bytes() []byte {
	if b.b.Ptr == nil {
		return nil
	}
	return unsafe.Slice((*byte)(b.b.Ptr), b.b.Len*b.b.DType.Size())
}
