package main

import (
	"math"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// adam is the optimizer of the weights that this rank owns.
type adam struct {
	shards []shard
	state  []ddp.Part // the moments, for a checkpoint
}

// shard is a run of one tensor's weights, with their gradients and moments.
type shard struct{ value, grad, first, second []float32 }

func newAdam(net *network, owned []ddp.Part) *adam {
	byName := map[string]*node{}
	for _, w := range net.weights {
		byName[w.name] = w
	}
	a := &adam{}
	for _, p := range owned {
		w, n := byName[p.Name], p.Data.Len()
		s := shard{w.value.Data[p.From:][:n], w.grad.Data[p.From:][:n], make([]float32, n), make([]float32, n)}
		a.shards = append(a.shards, s)
		a.state = append(a.state,
			ddp.Part{Name: "adam.first." + p.Name, From: p.From, Total: p.Total, Data: ccl.Slice(s.first)},
			ddp.Part{Name: "adam.second." + p.Name, From: p.From, Total: p.Total, Data: ccl.Slice(s.second)})
	}
	return a
}

func (a *adam) weights() (n int) {
	for _, s := range a.shards {
		n += len(s.value)
	}
	return n
}

// update makes a step, counted from 1, with the gradients multiplied by scale.
func (a *adam) update(step int, rate, scale float64) {
	const beta1, beta2, epsilon, warmUp = 0.9, 0.99, 1e-8, 10
	n := float64(step)
	rate *= min(n/warmUp, math.Sqrt(warmUp/n)) * math.Sqrt(1-math.Pow(beta2, n)) / (1 - math.Pow(beta1, n))
	for _, s := range a.shards {
		for i, g := range s.grad {
			g *= float32(scale)
			s.first[i] = beta1*s.first[i] + (1-beta1)*g
			s.second[i] = beta2*s.second[i] + (1-beta2)*g*g
			s.value[i] -= float32(rate * float64(s.first[i]) / (math.Sqrt(float64(s.second[i])) + epsilon))
		}
	}
}
