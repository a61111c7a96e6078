package main

import (
	"math"

	"golang.org/x/sys/unix"
)

// canMap reports whether the limits on this process leave room for size more bytes. It touches none of them.
func canMap(size uint64) bool {
	if size > math.MaxInt {
		return false
	}
	b, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	return err == nil && unix.Munmap(b) == nil
}
