//go:build !amd64 || purego

package squares

// Sum32 is [Sum], with vector instructions where there are any.
func Sum32(x []float32) float64 { return Sum(x) }
