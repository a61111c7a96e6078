// Package call checks a caller's arguments and turns them into operations for a backend.
package call

import (
	"errors"
	"math"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

// Buffer describes elements in Go memory (Ptr) or on a device (Addr). One that was made wrongly carries a flaw
// and nothing else.
type Buffer struct {
	Ptr   unsafe.Pointer
	Addr  uintptr
	Len   int
	DType hal.DType
	flaw  flaw
}

type flaw uint8

const (
	sound flaw = iota
	badType
	badByteLength
	badAlignment
	badLength
	badAddress
	badBounds
)

var flaws = [...]error{
	badType:       errors.New("was given a type that is not one of the DType constants"),
	badByteLength: errors.New("has a byte length that is not a whole number of elements"),
	badAlignment:  errors.New("is not aligned to its element size"),
	badLength:     errors.New("was given a length that is negative or too large"),
	badAddress:    errors.New("has elements at device address 0"),
	badBounds:     errors.New("comes from Sub with bounds out of range"),
}

// GoBuffer describes size bytes of Go memory as elements of t.
func GoBuffer(ptr unsafe.Pointer, size int, t hal.DType) Buffer {
	switch width := t.Size(); {
	case width == 0:
		return Buffer{flaw: badType}
	case size == 0:
		return Buffer{DType: t}
	case size&(width-1) != 0:
		return Buffer{DType: t, flaw: badByteLength}
	case uintptr(ptr)&uintptr(width-1) != 0:
		return Buffer{DType: t, flaw: badAlignment}
	default:
		return Buffer{Ptr: ptr, Len: size / width, DType: t}
	}
}

// DeviceBuffer describes n elements of t at a device address.
func DeviceBuffer(addr uintptr, n int, t hal.DType) Buffer {
	switch width := t.Size(); {
	case width == 0:
		return Buffer{flaw: badType}
	case n < 0 || n > math.MaxInt/width || addr+uintptr(n*width) < addr:
		return Buffer{DType: t, flaw: badLength}
	case addr == 0 && n > 0:
		return Buffer{DType: t, flaw: badAddress}
	case addr&uintptr(width-1) != 0:
		return Buffer{DType: t, flaw: badAlignment}
	default:
		return Buffer{Addr: addr, Len: n, DType: t}
	}
}

// Sub returns elements [from, to).
func (b Buffer) Sub(from, to int) Buffer {
	switch {
	case b.flaw != sound:
		return b
	case from < 0 || to < from || to > b.Len:
		return Buffer{DType: b.DType, flaw: badBounds}
	case b.Addr != 0:
		b.Addr += uintptr(from * b.DType.Size())
	case from == to:
		b.Ptr = nil
	default:
		b.Ptr = unsafe.Add(b.Ptr, from*b.DType.Size())
	}
	b.Len = to - from
	return b
}

// Memory knows the device memory of a rank.
type Memory interface {
	// Resolve returns the host's pointer to size bytes at a device address, or nil if the host has none.
	// It fails if they cannot be device memory.
	Resolve(addr uintptr, size int) (unsafe.Pointer, error)
}

// Mem returns the memory that b describes. name is what the caller calls it.
func (b *Buffer) Mem(name string, device Memory) (hal.Mem, error) {
	if b.flaw == sound && b.Addr == 0 {
		return hal.Mem{Ptr: b.Ptr, Size: b.Len * b.DType.Size()}, nil
	}
	if b.flaw != sound {
		return hal.Mem{}, invalid("%s %v", name, flaws[b.flaw])
	}
	if b.Len == 0 {
		return hal.Mem{}, nil
	}
	size := b.Len * b.DType.Size()
	ptr, err := device.Resolve(b.Addr, size)
	if err != nil {
		return hal.Mem{}, invalid("%s %v", name, err)
	}
	return hal.Mem{Ptr: ptr, Addr: b.Addr, Size: size}, nil
}

// Pair returns the memory of two buffers that must be of one type, and that type.
func Pair(dst, src *Buffer, device Memory) (to, from hal.Mem, t hal.DType, err error) {
	if to, err = dst.Mem("dst", device); err != nil {
		return to, from, 0, err
	}
	if from, err = src.Mem("src", device); err != nil {
		return to, from, 0, err
	}
	if dst.DType != src.DType && dst.DType != 0 && src.DType != 0 {
		return to, from, 0, invalid("dst holds %v, but src holds %v", dst.DType, src.DType)
	}
	return to, from, max(dst.DType, src.DType), nil
}
