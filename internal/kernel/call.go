//go:build (amd64 || arm64) && !purego

package kernel

import "unsafe"

// call jumps to the kernel at code, which reduces or converts elements [from, to) of the nsrc
// slices at srcs into dst. With stream set, element from of dst must start a cache line,
// and a fence must follow.
//
//go:noescape
func call(code uintptr, dst *byte, srcs *[]byte, nsrc, from, to, ranks int, stream bool)

func pause()

//go:noescape
func claim(line unsafe.Pointer)
