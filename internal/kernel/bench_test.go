package kernel

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/ccl/ccl/hal"
)

// ordinary returns n bytes that are a normal number in every type.
func ordinary(n int) []byte { return bytes.Repeat([]byte{0x3C}, n) }

func BenchmarkSum(b *testing.B) {
	for _, m := range available() {
		for _, dtype := range hal.DTypes() {
			for _, n := range []int{8, 8 << 10, 512 << 10} {
				b.Run(fmt.Sprintf("%s/%v/%d", m.name, dtype, n), func(b *testing.B) {
					dst, srcs := ordinary(n), [][]byte{ordinary(n), ordinary(n)}
					b.SetBytes(int64(n))
					for b.Loop() {
						m.reduce(dtype, hal.Sum, dst, srcs, 2, false)
					}
				})
			}
		}
	}
}

// BenchmarkMemory sets the kernels beside the built-in copy, on buffers larger than the cache.
func BenchmarkMemory(b *testing.B) {
	const n = 64 << 20
	dst, srcs := ordinary(n), [][]byte{ordinary(n), ordinary(n)}
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"copy", func() { copy(dst, srcs[0]) }},
		{"Stream", func() { Stream(dst, srcs[0]) }},
		{"Reduce", func() { Reduce(hal.Float32, hal.Sum, dst, srcs, 2) }},
		{"ReduceStream", func() { ReduceStream(hal.Float32, hal.Sum, dst, srcs, 2) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(n)
			for b.Loop() {
				c.run()
			}
		})
	}
}
