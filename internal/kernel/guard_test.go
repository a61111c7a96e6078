//go:build linux || darwin

package kernel

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

// guardedPage returns a page between two that fault on any access.
func guardedPage(t *testing.T) []byte {
	page := os.Getpagesize()
	all, err := unix.Mmap(-1, 0, 3*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(all)) })
	require.NoError(t, unix.Mprotect(all[page:2*page], unix.PROT_READ|unix.PROT_WRITE))
	return all[page : 2*page]
}

// Every length up to the widest stride and beyond, against both ends of a page.
func TestEveryLengthStaysInBounds(t *testing.T) {
	const longest = 256 + 64 + 16
	random := rand.New(rand.NewPCG(3, 4))
	a, b, out := guardedPage(t), guardedPage(t), guardedPage(t)
	ends := []func([]byte, int) []byte{
		func(b []byte, n int) []byte { return b[:n] },
		func(b []byte, n int) []byte { return b[len(b)-n:] },
	}
	for _, m := range available() {
		for _, dtype := range hal.DTypes() {
			size := dtype.Size()
			fill(random, dtype, a)
			fill(random, dtype, b)
			for _, end := range ends {
				for _, op := range hal.ReduceOps() {
					want := referenceReduce(dtype, op, [][]byte{end(a, longest), end(b, longest)}, 3)
					for n := 0; n <= longest; n += size {
						srcs := [][]byte{end(a, n), end(b, n)}
						clear(end(out, n))
						m.reduce(dtype, op, end(out, n), srcs, 3, false)
						requireSame(t, dtype, m.name+" "+op.String(), end(want, n), end(out, n), srcs...)
					}
				}
				if formats[dtype] == nil {
					continue
				}
				wide := referenceConvert(dtype, hal.Float32, end(a, longest*size))
				narrow := referenceConvert(hal.Float32, dtype, end(b, longest*4))
				for n := range longest {
					m.widen(dtype, end(out, n*4), end(a, n*size))
					requireSame(t, hal.Float32, m.name+" widen to", end(wide, n*4), end(out, n*4), end(a, n*size))
					m.narrow(dtype, end(out, n*size), end(b, n*4))
					requireSame(t, dtype, m.name+" narrow to", end(narrow, n*size), end(out, n*size), end(b, n*4))
				}
			}
		}
	}
}
