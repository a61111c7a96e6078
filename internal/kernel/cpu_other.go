//go:build !(amd64 || arm64) || purego

package kernel

import "unsafe"

const canStream = false

func fence() {}

func vectorImplementations() []implementation { return nil }

func call(uintptr, *byte, *[]byte, int, int, int, int, bool) {
	panic("kernel: no assembly in this build")
}

func pause() {}

func claim(unsafe.Pointer) {}
