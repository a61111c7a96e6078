package squares

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryLengthAndAlignment(t *testing.T) {
	x := make([]float32, 200)
	for i := range x {
		x[i] = float32(i - 70)
	}
	for from := range 9 {
		var want float64
		for to := from; to < len(x); to++ {
			assert.Equal(t, want, Sum32(x[from:to]), "%d to %d", from, to)
			assert.Equal(t, want, Sum(x[from:to]), "%d to %d", from, to)
			want += float64(x[to] * x[to])
		}
	}
}

func TestSquaresBeyondFloat32(t *testing.T) {
	x := make([]float32, 64)
	for value, want := range map[float32]float64{0x1p100: 0x1p200, 0x1p-100: 0x1p-200, float32(math.Inf(-1)): math.Inf(1)} {
		x[37] = value
		assert.Equal(t, want, Sum32(x))
	}
}
