//go:build (amd64 || arm64) && gc && !purego

package comm

// goroutine returns a number that no other live goroutine has: the address of the runtime's record of this one.
func goroutine() uintptr
