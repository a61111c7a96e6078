//go:build cgo && linux

package dl

// #include <stdlib.h>
import "C"

import "unsafe"

// Make returns n zeroed elements of C memory, which a library may go on reading after a call has returned.
func Make[T any](n int) []T {
	size := n * int(unsafe.Sizeof(*new(T)))
	memory := C.malloc(C.size_t(size)) // cgo's never returns nil
	clear(unsafe.Slice((*byte)(memory), size))
	return unsafe.Slice((*T)(memory), n)
}

// Grow returns s, or in its place new memory if s is shorter than n. s is nil or comes from Make.
func Grow[T any](s []T, n int) []T {
	if n <= len(s) {
		return s
	}
	Free(unsafe.SliceData(s))
	return Make[T](2 * n)
}

// Free releases the C memory that starts at p, which may be nil.
func Free[T any](p *T) { C.free(unsafe.Pointer(p)) }
