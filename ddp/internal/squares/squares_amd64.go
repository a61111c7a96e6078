//go:build !purego

package squares

import "golang.org/x/sys/cpu"

const block = 32

// Sum32 is [Sum], with vector instructions where there are any.
func Sum32(x []float32) float64 {
	n := len(x) / block * block
	if n == 0 || !cpu.X86.HasAVX || !cpu.X86.HasFMA {
		return Sum(x)
	}
	return sumBlocks(&x[0], n) + Sum(x[n:])
}

// sumBlocks needs n to be a positive multiple of block.
//
//go:noescape
func sumBlocks(x *float32, n int) float64
