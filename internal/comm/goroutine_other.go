//go:build !((amd64 || arm64) && gc && !purego)

package comm

// goroutine cannot tell goroutines apart here.
func goroutine() uintptr { return 0 }
