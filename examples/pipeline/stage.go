package main

import (
	"math"
	"math/rand/v2"
)

const layers, width = 4, 16

// point returns a sample of the function to learn.
func point(i int) (x, y float32) {
	x = 2*float32(i)/points - 1
	return x, float32(math.Sin(3 * float64(x)))
}

// A layer is dense, with a tanh unless it is the last. Each output has its bias after its weights.
type layer struct {
	in, out       int
	linear        bool
	weights, grad []float32
}

func newLayer(index int) layer {
	l := layer{in: width, out: width}
	switch index {
	case 0:
		l.in = 1
	case layers - 1:
		l.out, l.linear = 1, true
	}
	l.weights, l.grad = make([]float32, (l.in+1)*l.out), make([]float32, (l.in+1)*l.out)
	random := rand.New(rand.NewPCG(1, uint64(index)))
	for i := range l.weights {
		l.weights[i] = float32(random.NormFloat64() / math.Sqrt(float64(l.in+1)))
	}
	return l
}

func (l layer) forward(x []float32) []float32 {
	y := make([]float32, len(x)/l.in*l.out)
	for i := range y {
		weights := l.weights[i%l.out*(l.in+1):]
		y[i] = weights[l.in]
		for j, v := range x[i/l.out*l.in:][:l.in] {
			y[i] += weights[j] * v
		}
		if !l.linear {
			y[i] = float32(math.Tanh(float64(y[i])))
		}
	}
	return y
}

// backward adds to the layer's gradient, and returns that of x.
func (l layer) backward(x, y, dy []float32) []float32 {
	dx := make([]float32, len(x))
	for i, d := range dy {
		if !l.linear {
			d *= 1 - y[i]*y[i]
		}
		row, sample := i%l.out*(l.in+1), i/l.out*l.in
		l.grad[row+l.in] += d
		for j := range l.in {
			l.grad[row+j] += d * x[sample+j]
			dx[sample+j] += d * l.weights[row+j]
		}
	}
	return dx
}

// A stage is one rank's layers.
type stage struct {
	layers      []layer
	first, last bool
	samples     int           // in the batch
	loss        float64       // their mean, on the last stage
	held        [][][]float32 // for each micro-batch that has yet to go backward: its input, and each layer's output
}

func newStage(index, stages int) *stage {
	s := &stage{first: index == 0, last: index == stages-1}
	for i := index * layers / stages; i < (index+1)*layers/stages; i++ {
		s.layers = append(s.layers, newLayer(i))
	}
	return s
}

func (s *stage) begin(samples int) {
	s.samples, s.loss = samples, 0
	for _, l := range s.layers {
		clear(l.grad)
	}
}

// forward returns the stage's output. The first stage makes its own input.
func (s *stage) forward(micro []int, input []float32) []float32 {
	if s.first {
		for _, sample := range micro {
			x, _ := point(sample)
			input = append(input, x)
		}
	}
	values := [][]float32{input}
	for i, l := range s.layers {
		values = append(values, l.forward(values[i]))
	}
	s.held = append(s.held, values)
	return values[len(s.layers)]
}

// backward takes the oldest micro-batch, and returns the gradient of its input. The last stage makes its own delta.
func (s *stage) backward(micro []int, delta []float32) []float32 {
	values := s.held[0]
	s.held = s.held[1:]
	if s.last {
		for i, sample := range micro {
			_, y := point(sample)
			miss := values[len(s.layers)][i] - y
			s.loss += float64(miss*miss) / 2 / float64(s.samples)
			delta = append(delta, miss/float32(s.samples))
		}
	}
	for i := len(s.layers) - 1; i >= 0; i-- {
		delta = s.layers[i].backward(values[i], values[i+1], delta)
	}
	return delta
}

func (s *stage) update() {
	for _, l := range s.layers {
		for i, g := range l.grad {
			l.weights[i] -= rate * g
		}
	}
}
