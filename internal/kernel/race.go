//go:build race

package kernel

import (
	"runtime"
	"unsafe"
)

// noteAccess shows the race detector what the assembly is about to touch.
func noteAccess(dst []byte, srcs [][]byte) {
	for _, src := range srcs {
		runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(src)), len(src))
	}
	runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(dst)), len(dst))
}
