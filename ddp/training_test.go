package ddp_test

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// These tests fit a linear model with Adam, on samples of 1 to 6 tokens. The last batch of an epoch has one sample.

const (
	width, trainingSteps = 150, 24
	clipLimit            = 2.0
)

var (
	sampling = ddp.Sampling{Samples: 22, Batch: 7, Seed: 3}
	ends     = []int{1, 8, 137, 140, width} // of the tensors, among the weights
)

// backward sets grad to the mean over the samples' tokens, which is NaN if there are none.
func backward(grad, w []float64, samples []int) (tokens int) {
	clear(grad)
	for _, sample := range samples {
		random := rand.New(rand.NewPCG(1, uint64(sample)))
		for range []int{1, 6, 2, 5, 3}[sample%5] {
			x, residual := make([]float64, width), -random.NormFloat64()
			for i := range x {
				x[i] = random.NormFloat64()
				residual += w[i] * x[i]
			}
			for i := range x {
				grad[i] += residual * x[i]
			}
			tokens++
		}
	}
	for i := range grad {
		grad[i] /= float64(tokens)
	}
	return tokens
}

func adam(w, grad, first, second []float64, scale float64) {
	for i, g := range grad {
		g *= scale
		first[i], second[i] = 0.9*first[i]+0.1*g, 0.99*second[i]+0.01*g*g
		w[i] -= 0.003 * first[i] / (math.Sqrt(second[i]) + 1e-3)
	}
}

// oneProcess uses nothing of ddp but the order of the batches.
func oneProcess(t *testing.T) []float64 {
	w, grad, first, second := make([]float64, width), make([]float64, width), make([]float64, width), make([]float64, width)
	clipped := 0
	onRanks(t, 1, func(ctx context.Context, c *ccl.Comm) error {
		sampler, err := ddp.NewSampler(ctx, c, sampling)
		for step := 0; step < trainingSteps && err == nil; step++ {
			backward(grad, w, sampler.Batch(step))
			var norm float64
			for _, g := range grad {
				norm = math.Hypot(norm, g)
			}
			if adam(w, grad, first, second, min(1, clipLimit/norm)); norm > clipLimit {
				clipped++
			}
		}
		return err
	})
	require.True(t, clipped > 0 && clipped < trainingSteps, "%d steps were clipped", clipped)
	return w
}

// train runs up to a step, from the checkpoint in dir if there is one, and saves one there.
func train(t *testing.T, ranks int, sharded bool, dir string, until int) (weights []float64) {
	onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error {
		w, grad, step := make([]float64, width), make([]float64, width), []int{0}
		var params []ddp.Param
		starts, from := map[string]int{}, 0
		for i, to := range ends {
			name := string(rune('a' + i))
			params = append(params, ddp.Param{Name: name, Value: ccl.Slice(w[from:to]), Grad: ccl.Slice(grad[from:to])})
			starts[name], from = from, to
		}
		m, err1 := ddp.New(ctx, c, params, smallBuckets)
		sampler, err2 := ddp.NewSampler(ctx, c, sampling)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		state, mine := append(m.Values(), ddp.Part{Name: "step", Total: 1, Data: ccl.Slice(step)}), m.Values()
		if sharded {
			mine, _ = m.Owned()
		}
		var moments [][2][]float64
		for _, p := range mine {
			pair := [2][]float64{make([]float64, p.Data.Len()), make([]float64, p.Data.Len())}
			moments = append(moments, pair)
			state = append(state, ddp.Part{Name: p.Name + ".first", From: p.From, Total: p.Total, Data: ccl.Slice(pair[0])},
				ddp.Part{Name: p.Name + ".second", From: p.From, Total: p.Total, Data: ccl.Slice(pair[1])})
		}
		optimize := func(scale float64) {
			for i, p := range mine {
				from := starts[p.Name] + p.From
				adam(w[from:], grad[from:from+p.Data.Len()], moments[i][0], moments[i][1], scale)
			}
		}
		err := ddp.Load(ctx, c, dir, state)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		for ; step[0] < until && err == nil; step[0]++ {
			batch := sampler.Batch(step[0])
			for ; len(batch) > 2; batch = batch[2:] {
				err = errors.Join(err, m.Accumulate(ctx, backward(grad, w, batch[:2])))
			}
			if tokens := backward(grad, w, batch); sharded {
				err = errors.Join(err, m.Update(ctx, tokens, func(norm float64) error { optimize(min(1, clipLimit/norm)); return nil }))
			} else {
				err = errors.Join(err, m.Average(ctx, tokens))
				_, clipping := m.Clip(ctx, clipLimit)
				err = errors.Join(err, clipping)
				optimize(1)
			}
		}
		if c.Rank() == ranks-1 {
			weights = slices.Clone(w)
		}
		return errors.Join(err, m.Verify(ctx), ddp.Save(ctx, c, dir, state))
	})
	return weights
}

func TestRanksEndAsOneProcessDoes(t *testing.T) {
	want := oneProcess(t)
	for _, sharded := range []bool{true, false} {
		for ranks := 1; ranks <= 4; ranks++ {
			whole := train(t, ranks, sharded, t.TempDir(), trainingSteps)
			assert.InDeltaSlice(t, want, whole, 1e-12, "%d ranks, sharded %t", ranks, sharded)

			dir := t.TempDir()
			train(t, ranks, sharded, dir, 7)
			assert.Equal(t, whole, train(t, ranks, sharded, dir, trainingSteps), "resumed on %d ranks, sharded %t", ranks, sharded)
		}
	}
}

func TestResumingOnOtherRanks(t *testing.T) {
	dir := t.TempDir()
	for i, ranks := range []int{3, 1, 4, 2, 5} {
		train(t, ranks, i != 3, dir, 4*(i+1))
	}
	assert.InDeltaSlice(t, oneProcess(t), train(t, 3, true, dir, trainingSteps), 1e-12)
}
