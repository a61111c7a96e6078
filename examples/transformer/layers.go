package main

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

// node is a matrix and the loss's derivative by it: weights, or else activations with a row for each token.
type node struct {
	name        string
	value, grad blas32.General
}

func newNode(rows, cols int) *node { return &node{value: matrix(rows, cols), grad: matrix(rows, cols)} }

func matrix(rows, cols int) blas32.General {
	return blas32.General{Rows: rows, Cols: cols, Stride: cols, Data: make([]float32, rows*cols)}
}

func row(m blas32.General, i int) []float32 { return m.Data[i*m.Stride:][:m.Cols] }

func dot(x, y []float32) float32 { return blas32.Implementation().Sdot(len(x), x, 1, y, 1) }

// addTo adds factor times x to sum.
func addTo(sum []float32, factor float32, x []float32) {
	blas32.Implementation().Saxpy(len(x), factor, x, 1, sum, 1)
}

func softmax(x []float32) {
	top, sum := slices.Max(x), float32(0)
	for i := range x {
		x[i] = float32(math.Exp(float64(x[i] - top)))
		sum += x[i]
	}
	for i := range x {
		x[i] /= sum
	}
}

// tape has a function for each layer that has run, which adds to the gradients of that layer's inputs.
type tape []func()

func (t *tape) record(backward func()) { *t = append(*t, backward) }

func (t *tape) lookUp(table *node, indices []int) *node {
	out := newNode(len(indices), table.value.Cols)
	for i, index := range indices {
		copy(row(out.value, i), row(table.value, index))
	}
	t.record(func() {
		for i, index := range indices {
			addTo(row(table.grad, index), 1, row(out.grad, i))
		}
	})
	return out
}

func (t *tape) add(a, b *node) *node {
	out := newNode(a.value.Rows, a.value.Cols)
	copy(out.value.Data, a.value.Data)
	addTo(out.value.Data, 1, b.value.Data)
	t.record(func() {
		addTo(a.grad.Data, 1, out.grad.Data)
		addTo(b.grad.Data, 1, out.grad.Data)
	})
	return out
}

func (t *tape) multiply(x, w *node) *node {
	out := newNode(x.value.Rows, w.value.Cols)
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, x.value, w.value, 0, out.value)
	t.record(func() {
		blas32.Gemm(blas.NoTrans, blas.Trans, 1, out.grad, w.value, 1, x.grad)
		blas32.Gemm(blas.Trans, blas.NoTrans, 1, x.value, out.grad, 1, w.grad)
	})
	return out
}

func (t *tape) relu(x *node) *node {
	out := newNode(x.value.Rows, x.value.Cols)
	for i, v := range x.value.Data {
		out.value.Data[i] = max(v, 0)
	}
	t.record(func() {
		for i, v := range x.value.Data {
			if v > 0 {
				x.grad.Data[i] += out.grad.Data[i]
			}
		}
	})
	return out
}

// normalize divides each row by its root mean square.
func (t *tape) normalize(x *node) *node {
	out, scales, n := newNode(x.value.Rows, x.value.Cols), make([]float32, x.value.Rows), float32(x.value.Cols)
	for i := range scales {
		in := row(x.value, i)
		scales[i] = float32(1 / math.Sqrt(float64(dot(in, in)/n)+1e-6))
		addTo(row(out.value, i), scales[i], in)
	}
	t.record(func() {
		for i, scale := range scales {
			y, dy := row(out.value, i), row(out.grad, i)
			addTo(row(x.grad, i), scale, dy)
			addTo(row(x.grad, i), -scale*dot(y, dy)/n, y)
		}
	})
	return out
}

// attend is causal attention within each line. A row of x has the queries, keys and values of all heads.
func (t *tape) attend(x *node, lengths []int) *node {
	out, first := newNode(x.value.Rows, width), 0
	for _, n := range lengths {
		for head := range heads {
			t.attendOnce(out, x, first, n, head)
		}
		first += n
	}
	return out
}

// attendOnce does one head of the n tokens that start at row first.
func (t *tape) attendOnce(out, x *node, first, n, head int) {
	const size = width / heads
	cut := func(of *node, column int) node {
		view := func(m blas32.General) blas32.General {
			return blas32.General{Rows: n, Cols: size, Stride: m.Stride, Data: m.Data[first*m.Stride+column+head*size:]}
		}
		return node{value: view(of.value), grad: view(of.grad)}
	}
	query, key, value, result := cut(x, 0), cut(x, width), cut(x, 2*width), cut(out, 0)
	scale, p := float32(1/math.Sqrt(size)), matrix(n, n)
	blas32.Gemm(blas.NoTrans, blas.Trans, scale, query.value, key.value, 0, p)
	for i := range n {
		softmax(row(p, i)[:i+1])
		clear(row(p, i)[i+1:])
	}
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, p, value.value, 0, result.value)

	t.record(func() {
		d := matrix(n, n)
		blas32.Gemm(blas.Trans, blas.NoTrans, 1, p, result.grad, 1, value.grad)
		blas32.Gemm(blas.NoTrans, blas.Trans, 1, result.grad, value.value, 0, d)
		for i := range n {
			weights, grads := row(p, i), row(d, i)
			mean := dot(weights, grads)
			for j := range grads {
				grads[j] = weights[j] * (grads[j] - mean)
			}
		}
		blas32.Gemm(blas.NoTrans, blas.NoTrans, scale, d, key.value, 1, query.grad)
		blas32.Gemm(blas.Trans, blas.NoTrans, scale, d, query.value, 1, key.grad)
	})
}
