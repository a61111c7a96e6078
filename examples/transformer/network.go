package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
)

// Nothing in this file or in layers.go knows about ranks.

const (
	vocabulary = 256 // a token is a byte
	maxTokens  = 80
	width      = 48
	heads      = 4
	depth      = 2
)

type block struct{ attention, mix, up, down *node }

// network is a decoder-only transformer, with learnt positions and a norm before each layer.
type network struct {
	weights                   []*node // in the order of the forward pass
	tokens, positions, output *node
	blocks                    []block
	tape                      tape
}

func newNetwork(random *rand.Rand) *network {
	n := &network{}
	weight := func(name string, rows, cols int, deviation float64) *node {
		w := newNode(rows, cols)
		for i := range w.value.Data {
			w.value.Data[i] = float32(random.NormFloat64() * deviation)
		}
		w.name, n.weights = name, append(n.weights, w)
		return w
	}
	const small = 0.02
	n.tokens, n.positions = weight("tokens", vocabulary, width, 10*small), weight("positions", maxTokens, width, small)
	for i := range depth {
		name := fmt.Sprintf("block%d.", i)
		n.blocks = append(n.blocks, block{
			weight(name+"attention", width, 3*width, 1/math.Sqrt(width)), weight(name+"mix", width, width, small),
			weight(name+"up", width, 4*width, 1/math.Sqrt(width)), weight(name+"down", 4*width, width, small),
		})
	}
	n.output = weight("output", width, vocabulary, small)
	return n
}

// predict returns a row of scores for each byte of the lines, from the bytes before it in its line.
func (n *network) predict(lines []string) *node {
	var tokens, positions, lengths []int
	for _, line := range lines {
		for i, previous := range []byte("\n" + line)[:len(line)] {
			tokens, positions = append(tokens, int(previous)), append(positions, i)
		}
		lengths = append(lengths, len(line))
	}
	t := &n.tape
	*t = nil
	x := t.add(t.lookUp(n.tokens, tokens), t.lookUp(n.positions, positions))
	for _, b := range n.blocks {
		x = t.add(x, t.multiply(t.attend(t.multiply(t.normalize(x), b.attention), lengths), b.mix))
		x = t.add(x, t.multiply(t.relu(t.multiply(t.normalize(x), b.up)), b.down))
	}
	return t.multiply(t.normalize(x), n.output)
}

// forward returns the mean cross-entropy over the lines' tokens, and their number.
func (n *network) forward(lines []string) (loss float64, tokens int) {
	scores, targets := n.predict(lines), []byte(strings.Join(lines, ""))
	for i, target := range targets {
		p := row(scores.grad, i)
		copy(p, row(scores.value, i))
		softmax(p)
		loss -= math.Log(float64(p[target]))
		p[target]--
		for j := range p {
			p[j] /= float32(len(targets))
		}
	}
	return loss / float64(len(targets)), len(targets)
}

// backward follows forward, and sets the weights' gradients.
func (n *network) backward() {
	for _, w := range n.weights {
		clear(w.grad.Data)
	}
	for _, step := range slices.Backward(n.tape) {
		step()
	}
}

// write draws a line from the model.
func (n *network) write(random *rand.Rand) string {
	var line []byte
	for len(line) < maxTokens {
		p := row(n.predict([]string{string(line) + "?"}).value, len(line))
		softmax(p)
		next := 0
		for left := random.Float32() - p[0]; left > 0 && next < vocabulary-1; left -= p[next] {
			next++
		}
		if next == '\n' {
			break
		}
		line = append(line, byte(next))
	}
	return string(line)
}
