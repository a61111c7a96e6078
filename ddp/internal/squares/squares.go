// Package squares sums squares in float64, for the norm of a gradient. A plain loop would cost a third of a step.
package squares

// Sum returns the sum of the squares of x.
func Sum[T float32 | float64](x []T) float64 {
	var a, b, c, d float64 // so that no addition waits for the one before
	for ; len(x) >= 4; x = x[4:] {
		a += float64(x[0]) * float64(x[0])
		b += float64(x[1]) * float64(x[1])
		c += float64(x[2]) * float64(x[2])
		d += float64(x[3]) * float64(x[3])
	}
	for _, v := range x {
		a += float64(v) * float64(v)
	}
	return a + b + c + d
}
