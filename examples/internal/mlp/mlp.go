// Package mlp is a two-layer network for MNIST, on gonum. It makes no collective call.
package mlp

import (
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/examples/internal/digits"
)

// tensor is weights and their gradient.
type tensor struct {
	name        string
	value, grad blas32.General
}

func matrix(rows, cols int) blas32.General {
	return blas32.General{Rows: rows, Cols: cols, Stride: cols, Data: make([]float32, rows*cols)}
}

func row(m blas32.General, i int) []float32 { return m.Data[i*m.Stride:][:m.Cols] }

// layer computes out = in·weights + bias, for one sample a row.
type layer struct {
	weights, bias tensor
	out           blas32.General
}

func newLayer(name string, inputs, outputs, maxBatch int, random *rand.Rand) *layer {
	l := &layer{
		weights: tensor{name + ".weights", matrix(inputs, outputs), matrix(inputs, outputs)},
		bias:    tensor{name + ".bias", matrix(1, outputs), matrix(1, outputs)},
		out:     matrix(maxBatch, outputs),
	}
	for i := range l.weights.value.Data {
		l.weights.value.Data[i] = float32(random.NormFloat64() * math.Sqrt(2/float64(inputs)))
	}
	return l
}

func (l *layer) forward(in blas32.General) {
	l.out.Rows = in.Rows
	for i := range in.Rows {
		copy(row(l.out, i), l.bias.value.Data)
	}
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, in, l.weights.value, 1, l.out)
}

// backward sets the gradients from delta, the loss's derivative by out.
func (l *layer) backward(in, delta blas32.General) {
	blas32.Gemm(blas.Trans, blas.NoTrans, 1, in, delta, 0, l.weights.grad)
	clear(l.bias.grad.Data)
	for i := range delta.Rows {
		for j, d := range row(delta, i) {
			l.bias.grad.Data[j] += d
		}
	}
}

// Net has one hidden layer with ReLU, and softmax with cross-entropy.
type Net struct {
	in, delta      blas32.General
	hidden, output *layer
}

// New returns a network with random weights.
func New(maxBatch int, random *rand.Rand) *Net {
	const width = 128
	return &Net{
		in: matrix(maxBatch, digits.Pixels), delta: matrix(maxBatch, width),
		hidden: newLayer("hidden", digits.Pixels, width, maxBatch, random),
		output: newLayer("output", width, digits.Classes, maxBatch, random),
	}
}

func (n *Net) tensors() []tensor {
	return []tensor{n.hidden.weights, n.hidden.bias, n.output.weights, n.output.bias}
}

// Params lists the weights and their gradients for ddp.New.
func (n *Net) Params() (params []ddp.Param) {
	for _, t := range n.tensors() {
		params = append(params, ddp.Param{Name: t.name, Value: ccl.Slice(t.value.Data), Grad: ccl.Slice(t.grad.Data)})
	}
	return params
}

// Save writes the weights.
func (n *Net) Save(w io.Writer) error {
	for _, t := range n.tensors() {
		if err := binary.Write(w, binary.LittleEndian, t.value.Data); err != nil {
			return err
		}
	}
	return nil
}

// Load reads what Save wrote.
func (n *Net) Load(r io.Reader) error {
	for _, t := range n.tensors() {
		if err := binary.Read(r, binary.LittleEndian, t.value.Data); err != nil {
			return err
		}
	}
	return nil
}

// Forward returns the batch's summed loss and how many it gets right, and leaves the probabilities in n.output.out.
func (n *Net) Forward(set digits.Set, batch []int) (loss float64, right int) {
	n.in.Rows = len(batch)
	for i, sample := range batch {
		set.Image(row(n.in, i), sample)
	}
	n.hidden.forward(n.in)
	for i, x := range n.hidden.out.Data {
		n.hidden.out.Data[i] = max(x, 0)
	}
	n.output.forward(n.hidden.out)
	for i, sample := range batch {
		p, label := row(n.output.out, i), int(set.Labels[sample])
		top, sum := slices.Max(p), float32(0)
		if slices.Index(p, top) == label {
			right++
		}
		for j := range p {
			p[j] = float32(math.Exp(float64(p[j] - top)))
			sum += p[j]
		}
		for j := range p {
			p[j] /= sum
		}
		loss -= math.Log(float64(p[label]))
	}
	return loss, right
}

// Backward follows Forward, and sets the gradients of the batch's mean loss.
func (n *Net) Backward(set digits.Set, batch []int) {
	delta := n.output.out
	for i, sample := range batch {
		p := row(delta, i)
		p[set.Labels[sample]]--
		for j := range p {
			p[j] /= float32(len(batch))
		}
	}
	n.output.backward(n.hidden.out, delta)
	n.delta.Rows = len(batch)
	blas32.Gemm(blas.NoTrans, blas.Trans, 1, delta, n.output.weights.value, 0, n.delta)
	for i, x := range n.hidden.out.Data {
		if x == 0 {
			n.delta.Data[i] = 0
		}
	}
	n.hidden.backward(n.in, n.delta)
}

// Descend moves the weights against their gradients.
func (n *Net) Descend(rate float32) {
	for _, t := range n.tensors() {
		blas32.Implementation().Saxpy(len(t.value.Data), -rate, t.grad.Data, 1, t.value.Data, 1)
	}
}
