package ddpgomlx_test

import (
	"context"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

var ragged, padding = [][]bool{{true, true, true}, {true, false, false}, {false, false, false}}, [][]bool{{false, false, false}, {false, false, false}, {false, false, false}}

// masked has a batch of three sequences, with classes as labels, for each mask.
func masked(masks ...[][]bool) (l listed) {
	for _, mask := range masks {
		inputs, _, _ := sentences([]int{0, 1, 2})
		classes := tensors.FromFlatDataAndDimensions([]int32{0, 1, 2, 3, 0, 1, 2, 3, 0}, 3, 3, 1)
		l = append(l, train.Batch{Inputs: inputs, Labels: []*tensors.Tensor{classes, tensors.FromValue(mask)}})
	}
	return l
}

func (p process) classifier(lossFn train.LossFn, o optimizer.Interface, metrics ...metric.Interface) *train.Trainer {
	predict := func(scope *model.Scope, x *graph.Node) *graph.Node {
		return layers.NewDense(scope.In("model"), x, 4).WithBias(true).Done()
	}
	return train.NewTrainer(p.backend, p.store, predict, lossFn, o, nil, metrics)
}

// ofSquares returns a loss of the masked squares of the logits, and of the number of tokens.
func ofSquares(f func(squares, tokens *graph.Node) *graph.Node) train.LossFn {
	return func(labels, logits []*graph.Node) *graph.Node {
		mask := graph.ConvertDType(labels[1], dtypes.Float32)
		return f(graph.Mul(graph.ReduceSum(graph.Square(logits[0]), -1), mask), graph.ReduceAllSum(mask))
	}
}

func TestMaskedLossesEqualOneProcess(t *testing.T) {
	squares := ofSquares(func(x, n *graph.Node) *graph.Node { return graph.Div(graph.ReduceAllSum(x), graph.AddScalar(n, 1e-8)) })
	for name, lossFn := range map[string]train.LossFn{
		"GoMLX's": loss.SparseCategoricalCrossEntropyLogits,
		"two terms with one mask": func(labels, logits []*graph.Node) *graph.Node {
			return graph.Add(loss.SparseCategoricalCrossEntropyLogits(labels, logits), graph.MulScalar(squares(labels, logits), 0.1))
		},
		"divided first": ofSquares(func(x, n *graph.Node) *graph.Node { return graph.ReduceAllSum(graph.Div(x, n)) }),
		"reciprocal":    ofSquares(func(x, n *graph.Node) *graph.Node { return graph.Mul(graph.ReduceAllSum(x), graph.Reciprocal(n)) }),
		"over all rows": ofSquares(func(x, _ *graph.Node) *graph.Node { return graph.ReduceAllMean(x) }),
		"SetSamples": ofSquares(func(x, n *graph.Node) *graph.Node {
			ddpgomlx.SetSamples(n)
			return graph.Div(graph.ReduceAllSum(x), graph.Abs(n))
		}),
	} {
		t.Run(name, func(t *testing.T) {
			alone := newProcess(t, 0)
			_, err := train.NewLoop(alone.classifier(lossFn, sgd())).RunEpochs(masked(ragged), 1)
			require.NoError(t, err)
			got := make([]map[string][]float64, 3)
			ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
				p, o := newProcess(t, 0), ddpgomlx.New(ctx, c, sgd())
				_, err := o.NewLoop(p.classifier(lossFn, o)).RunEpochs(o.Shard(masked(ragged)), 1)
				got[c.Rank()] = p.weights()
				return err
			})
			assertClose(t, alone.weights(), got, 1e-6)
		})
	}
}

func TestLossesOfUnknownWeightAreRefused(t *testing.T) {
	for name, f := range map[string]func(x, n *graph.Node) *graph.Node{
		"tokens and rows": func(x, n *graph.Node) *graph.Node {
			return graph.Add(graph.Div(graph.ReduceAllSum(x), n), graph.ReduceAllMean(x))
		},
		"no sum": func(x, n *graph.Node) *graph.Node { return graph.Div(graph.ReduceAllSum(x), graph.Sqrt(n)) },
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			o := ddpgomlx.New(ctx, c, sgd())
			trainer := newProcess(t, 0).classifier(ofSquares(f), o)
			_, err := o.NewLoop(trainer).RunEpochs(masked(ragged), 1)
			assert.ErrorContains(t, err, "call SetSamples", name)
			assert.Zero(t, trainer.GlobalStep(), name)
			_, err = o.Eval(trainer, masked(ragged))
			assert.ErrorContains(t, err, "call SetSamples", name)
			return nil
		})
	}
}

func TestABatchOfPaddingIsIgnored(t *testing.T) {
	lossFn, alone := loss.SparseCategoricalCrossEntropyLogits, newProcess(t, 0)
	_, err := train.NewLoop(alone.classifier(lossFn, adam())).RunEpochs(masked(ragged, ragged), 1)
	require.NoError(t, err)
	got := make([]map[string][]float64, 2)
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, 0), ddpgomlx.New(ctx, c, adam())
		trainer := p.classifier(lossFn, o)
		_, err := o.NewLoop(trainer).RunEpochs(o.Shard(masked(padding, ragged, padding, ragged)), 1)
		got[c.Rank()] = p.weights()
		assert.Equal(t, 4, o.NewLoop(trainer).LoopStep)
		return err
	})
	assertClose(t, alone.weights(), got, 1e-5)
}

// The loss and the accuracy are over tokens, and the level over rows. Rank 0 has evaluated alone, and trains afterwards.
func TestEvalWeightsEachMetricByItsOwnSamples(t *testing.T) {
	newTrainer := func(o optimizer.Interface) *train.Trainer {
		level := metric.NewMeanMetric("level", "level", "level", func(_ *model.Scope, _, logits []*graph.Node) *graph.Node {
			return graph.ReduceAllMean(logits[0])
		}, nil)
		return newProcess(t, 0).classifier(loss.SparseCategoricalCrossEntropyLogits, o, metric.NewSparseCategoricalAccuracy("accuracy", "acc"), level)
	}
	for ranks := 1; ranks <= 3; ranks++ {
		ccltest.Run(t, ccltest.Job{Ranks: ranks}, func(ctx context.Context, c *ccl.Comm) error {
			o := ddpgomlx.New(ctx, c, sgd())
			trainer := newTrainer(o)
			for range 2 {
				if _, err := o.NewLoop(trainer).RunEpochs(o.Shard(masked(ragged)), 1); err != nil {
					return err
				}
				var want []*tensors.Tensor
				var err error
				if c.Rank() == 0 {
					want, err = trainer.Eval(masked(ragged))
					assert.NoError(t, err)
				}
				got, err := o.Eval(trainer, masked(ragged))
				if err != nil {
					return err
				}
				for i := range want {
					assert.InDelta(t, want[i].Value(), got[i], 1e-6)
				}
			}
			return nil
		})
	}
}
