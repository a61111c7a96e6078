package ddpgomlx_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

// sentences loads padded sequences, with a target for each token and a mask. Sample i has (i+1)%4 tokens.
func sentences(indices []int) (inputs, labels []*tensors.Tensor, err error) {
	const length = 3
	var x, y, mask []float32
	for _, i := range indices {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		for token := range length {
			x, y = append(x, random.Float32(), random.Float32()), append(y, 4*random.Float32())
			mask = append(mask, float32(min(1, max(0, (i+1)%4-token))))
		}
	}
	tensor := func(data []float32) *tensors.Tensor {
		return tensors.FromFlatDataAndDimensions(data, len(indices), length, len(data)/len(indices)/length)
	}
	return []*tensors.Tensor{tensor(x)}, []*tensors.Tensor{tensor(y), tensor(mask)}, nil
}

func sentenceBatches(indices ...[]int) (l listed) {
	for _, batch := range indices {
		inputs, labels, _ := sentences(batch)
		l = append(l, train.Batch{Inputs: inputs, Labels: labels})
	}
	return l
}

func perToken(scope *model.Scope, x *graph.Node) *graph.Node {
	scope = scope.In("model")
	return layers.NewDense(scope.In("output"), graph.Tanh(layers.NewDense(scope.In("hidden"), x, 3).WithBias(true).Done()), 1).WithBias(true).Done()
}

// tokenMean is NaN without tokens.
func tokenMean(x, mask *graph.Node) *graph.Node {
	return graph.Div(graph.ReduceAllSum(graph.Mul(x, mask)), graph.ReduceAllSum(mask))
}

func tokenLoss(labels, predictions []*graph.Node) *graph.Node {
	return tokenMean(graph.Square(graph.Sub(predictions[0], labels[0])), labels[1])
}

func (p process) tokenTrainer(o optimizer.Interface, metrics ...metric.Interface) *train.Trainer {
	return train.NewTrainer(p.backend, p.store, perToken, tokenLoss, o, nil, metrics)
}

// clipping is the reference for SetClipNorm, in one graph.
type clipping struct {
	optimizer.Interface
	limit float64
}

func (c clipping) UpdateGraph(scope *model.Scope, _ *graph.Graph, cost *graph.Node) {
	gradients := scope.BuildTrainableVariablesGradientsGraph(cost)
	var flat []*graph.Node
	for _, g := range gradients {
		flat = append(flat, graph.Reshape(g, -1))
	}
	factor := graph.MaxScalar(graph.DivScalar(graph.L2Norm(graph.Concatenate(flat, 0)), c.limit), 1)
	for i := range gradients {
		gradients[i] = graph.Div(gradients[i], factor)
	}
	c.Interface.(train.OptimizeWithGradients).UpdateGraphWithGradients(scope, gradients, cost.DType())
}

// Among these shares are empty ones and some that are all padding, and the last batch is a remainder.
func TestAccumulationTokensAndClippingEqualOneProcess(t *testing.T) {
	const limit = 3
	small := [][]int{{0, 1, 2, 3, 4}, {5, 6}, {7}, {8, 9, 10}, {11, 12, 13, 14}, {16}, {17, 18}}
	var large [][]int
	for window := range slices.Chunk(small, 3) {
		large = append(large, slices.Concat(window...))
	}
	for name, inner := range map[string]func() optimizer.Interface{"sgd": sgd, "adam": adam} {
		reference := func(o optimizer.Interface) map[string][]float64 {
			p := newProcess(t, 0)
			_, err := train.NewLoop(p.tokenTrainer(o)).RunEpochs(sentenceBatches(large...), 1)
			require.NoError(t, err)
			return p.weights()
		}
		want := reference(clipping{inner(), limit})
		require.NotEqual(t, want, reference(inner()), "nothing was clipped")
		for ranks := 1; ranks <= 4; ranks++ {
			t.Run(fmt.Sprint(name, ranks), func(t *testing.T) {
				got := make([]map[string][]float64, ranks)
				ccltest.Run(t, ccltest.Job{Ranks: ranks}, func(ctx context.Context, c *ccl.Comm) error {
					p, o := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, inner())
					o.SetAccumulation(3)
					o.SetClipNorm(limit)
					if _, err := o.NewLoop(p.tokenTrainer(o)).RunEpochs(o.Shard(sentenceBatches(small...)), 1); err != nil {
						return err
					}
					assert.EqualValues(t, len(large), optimizer.GetGlobalStep(p.store))
					got[c.Rank()] = p.weights()
					return o.Close()
				})
				assertClose(t, want, got, 1e-5)
			})
		}
	}
}

func TestAccumulationEqualsGoMLXs(t *testing.T) {
	n := net{width: 4, shifts: []dtypes.DType{dtypes.BFloat16, dtypes.Float64}}
	data, alone := &batches{rows: []int{5, 5, 5, 5}}, newProcess(t, 0)
	trainer := alone.trainer(n, sgd())
	require.NoError(t, trainer.AccumulateGradients(2))
	_, err := train.NewLoop(trainer).RunEpochs(data, 1)
	require.NoError(t, err)
	got := make([]map[string][]float64, 2)
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, sgd())
		o.SetAccumulation(2)
		o.SetClipNorm(1000)
		_, err := o.NewLoop(p.trainer(n, o)).RunEpochs(o.Shard(data), 1)
		got[c.Rank()] = p.weights()
		return err
	})
	assertClose(t, alone.weights(), got, 2e-3)
}

// The last batch of an epoch leaves two of four ranks without a sample.
func TestSampleEqualsOneProcess(t *testing.T) {
	sampling := ddp.Sampling{Samples: 10, Batch: 8, Seed: 1}
	var indices [][]int
	ccltest.Run(t, ccltest.Job{Ranks: 1}, func(ctx context.Context, c *ccl.Comm) error {
		s, err := ddp.NewSampler(ctx, c, sampling)
		for step := 0; err == nil && step < 6; step++ {
			indices = append(indices, s.Batch(step))
		}
		return err
	})
	alone := newProcess(t, 0)
	_, err := train.NewLoop(alone.tokenTrainer(sgd())).RunEpochs(sentenceBatches(indices...), 1)
	require.NoError(t, err)

	got := make([]map[string][]float64, 4)
	ccltest.Run(t, ccltest.Job{Ranks: 4}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, sgd())
		s, err := ddp.NewSampler(ctx, c, sampling)
		if err != nil {
			return err
		}
		loop, data := o.NewLoop(p.tokenTrainer(o)), o.Sample(s, sentences)
		if _, err = loop.RunSteps(data, 3); err == nil {
			_, err = loop.RunEpochs(data, 2) // the rest of one, and another
		}
		got[c.Rank()] = p.weights()
		return err
	})
	assertClose(t, alone.weights(), got, 1e-5)
}

// The ranks are seeded differently, and have not trained yet.
func TestEvalCountsEachSampleOnce(t *testing.T) {
	level := func() metric.Interface {
		return metric.NewMeanMetric("level", "level", "level", func(_ *model.Scope, labels, predictions []*graph.Node) *graph.Node {
			return tokenMean(predictions[0], labels[1])
		}, nil)
	}
	values := func(metrics []*tensors.Tensor, err error) (all []float64) {
		require.NoError(t, err)
		for _, m := range metrics {
			all = append(all, float64(tensors.ToScalar[float32](m)))
		}
		return all
	}
	parts, rows := [][]int{{0, 1, 2, 3, 4, 5, 6, 7}, {8}}, &batches{rows: []int{8, 1}}
	byTokens := values(newProcess(t, 0).tokenTrainer(sgd(), level()).Eval(sentenceBatches(slices.Concat(parts...))))
	byRows := values(newProcess(t, 0).trainer(plain, sgd()).Eval(rows))
	for ranks := 1; ranks <= 4; ranks++ {
		ccltest.Run(t, ccltest.Job{Ranks: ranks}, func(ctx context.Context, c *ccl.Comm) error {
			o := ddpgomlx.New(ctx, c, sgd())
			got, err := o.Eval(newProcess(t, c.Rank()).tokenTrainer(o, level()), sentenceBatches(parts...))
			assert.NoError(t, err)
			assert.InDeltaSlice(t, byTokens, got, 1e-5)

			o = ddpgomlx.New(ctx, c, sgd())
			got, err = o.Eval(newProcess(t, c.Rank()).trainer(plain, o), rows)
			assert.InDeltaSlice(t, byRows, got, 1e-5)
			return err
		})
	}
}

// Each rank has a running mean of its own when a hook evaluates.
func TestEvalDuringTrainingUsesRankZerosState(t *testing.T) {
	n := net{width: 4, extra: func(scope *model.Scope, x *graph.Node) *graph.Node {
		mean := scope.VariableWithValue("mean", float32(0)).SetTrainable(false)
		if scope.IsTraining(x.Graph()) {
			mean.SetNodeValue(graph.StopGradient(graph.ReduceAllMean(x)))
		}
		return graph.Sub(x, mean.NodeValue(x))
	}}
	ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
		o, test := ddpgomlx.New(ctx, c, sgd()), &batches{rows: []int{4, 2}, seed: 1}
		loop := o.NewLoop(newProcess(t, 0).trainer(n, o))
		loop.OnStep("evaluate", 0, func(*train.Loop, []*tensors.Tensor) error {
			var want []*tensors.Tensor
			var err error
			if c.Rank() == 0 {
				want, err = loop.Trainer.Eval(test)
				assert.NoError(t, err)
			}
			got, err := o.Eval(loop.Trainer, test)
			if err == nil && c.Rank() == 0 {
				assert.InDelta(t, want[0].Value(), got[0], 1e-5)
			}
			return err
		})
		_, err := loop.RunEpochs(o.Shard(&batches{rows: []int{3, 3}}), 1)
		return err
	})
}

func TestRefusedMetricsAndCounts(t *testing.T) {
	mean := func(_ *model.Scope, _, predictions []*graph.Node) *graph.Node {
		return graph.ReduceAllMean(predictions[0])
	}
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		o := ddpgomlx.New(ctx, c, sgd())
		moving := metric.NewExponentialMovingAverageMetric("moving", "m", "m", mean, nil, 0.1)
		_, err := o.Eval(newProcess(t, 0).tokenTrainer(o, moving), sentenceBatches([]int{0, 1}))
		assert.ErrorIs(t, err, ccl.ErrInvalid)
		assert.ErrorContains(t, err, `"moving"`)

		n := net{width: 4, extra: func(_ *model.Scope, x *graph.Node) *graph.Node {
			ddpgomlx.SetSamples(graph.Const(x.Graph(), []float64{2, 2.5}[c.Rank()]))
			return x
		}}
		_, err = o.NewLoop(newProcess(t, 0).trainer(n, o)).RunEpochs(&batches{rows: []int{2}}, 1)
		assert.ErrorIs(t, err, ddp.ErrStopped)
		assert.ErrorContains(t, err, "not 2.5")
		return nil
	})
}
