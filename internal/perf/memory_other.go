//go:build !linux

package perf

// HostMemory returns the bytes of physical memory, or 0 if that is not known.
func HostMemory() int { return 0 }
