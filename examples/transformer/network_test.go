package main

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Along a tensor's gradient, the loss must change by the square of that gradient's length.
func TestGradientsMatchDifferences(t *testing.T) {
	net, lines := newNetwork(rand.New(rand.NewPCG(1, 2))), []string{"the Rays of Light\n", "a\n", "are refracted"}
	net.forward(lines)
	net.backward()
	for _, w := range net.weights {
		const distance = 0.004
		norm := math.Sqrt(float64(dot(w.grad.Data, w.grad.Data)))
		move := func(by float64) float64 {
			addTo(w.value.Data, float32(by/norm), w.grad.Data)
			loss, _ := net.forward(lines)
			return loss
		}
		slope := (move(distance) - move(-2*distance)) / (2 * distance)
		move(distance)
		assert.InEpsilon(t, norm, slope, 0.01, w.name)
	}
}

func TestScoresDependOnlyOnEarlierBytesOfTheLine(t *testing.T) {
	net := newNetwork(rand.New(rand.NewPCG(1, 2)))
	scores := func(first, second string) []float32 { return row(net.predict([]string{first, second}).value, 5) }
	assert.Equal(t, scores("abc", "defg"), scores("xyz", "de!!"))
	assert.NotEqual(t, scores("abc", "defg"), scores("abc", "!efg"))
}
