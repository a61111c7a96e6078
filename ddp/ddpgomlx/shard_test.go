package ddpgomlx_test

import (
	"context"
	"iter"
	"math/rand"
	"slices"
	"testing"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

// listed is a dataset of given batches, to be read once.
type listed []train.Batch

func (listed) Name() string { return "listed" }

func (l listed) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		for _, batch := range l {
			if !yield(batch, nil) {
				return
			}
		}
	}
}

func first(ds train.Dataset) (train.Batch, error) {
	for batch, err := range ds.Iter() {
		return batch, err
	}
	return train.Batch{}, assert.AnError
}

func TestShard(t *testing.T) {
	rows := func() *tensors.Tensor { return tensors.FromValue([][]int32{{1, 2}, {3, 4}, {5, 6}}) }
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		o := ddpgomlx.New(ctx, c, sgd())
		// Rank 0's batch counts, even where the other has another shape.
		for _, theirs := range []*tensors.Tensor{rows(), tensors.FromValue([]float64{7})} {
			batch, err := first(o.Shard(listed{{Spec: "spec", Inputs: []*tensors.Tensor{rows(), theirs}[c.Rank():][:1]}}))
			if err != nil {
				return err
			}
			assert.Equal(t, "spec", batch.Spec)
			assert.Equal(t, [][][]int32{{{1, 2}, {3, 4}}, {{5, 6}}}[c.Rank()], batch.Inputs[0].Value())
			assert.Empty(t, batch.Labels)
		}
		for want, inputs := range map[string][]*tensors.Tensor{
			"3 and 1 rows": {rows(), tensors.FromValue([]int32{1})}, "scalars": {tensors.FromScalar(1.0)}, "is nil": {rows(), nil},
		} {
			_, err := first(o.Shard(listed{{Inputs: inputs}}))
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		_, err := first(o.Shard(listed{{Spec: c.Rank(), Inputs: []*tensors.Tensor{tensors.FromValue([]int{c.Rank()})}}}))
		assert.ErrorIs(t, err, ccl.ErrMismatch)
		assert.ErrorContains(t, err, "different specs")
		return nil
	})
}

// Each sample has a counter, which one step of plain descent raises by one.
func TestOwnShufflesStillUseEachSampleOnce(t *testing.T) {
	const samples, batch = 24, 6
	count := func(scope *model.Scope, index *graph.Node) *graph.Node {
		return graph.Gather(scope.VariableWithValue("uses", make([]float64, samples)).NodeValue(index), index)
	}
	raise := func(_, counters []*graph.Node) *graph.Node { return graph.Neg(graph.ReduceAllMean(counters[0])) }
	indices := make([][]int32, samples)
	for i := range indices {
		indices[i] = []int32{int32(i)}
	}
	ccltest.Run(t, ccltest.Job{Ranks: 4}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, 0), ddpgomlx.New(ctx, c, optimizer.StochasticGradientDescent().WithDecay(false).WithLearningRate(batch))
		data, err := dataset.InMemoryFromData(p.backend, "indices", []any{indices}, nil)
		if err != nil {
			return err
		}
		data.BatchSize(batch, false).WithRand(rand.New(rand.NewSource(int64(c.Rank())))).Shuffle()
		if _, err := o.NewLoop(train.NewTrainer(p.backend, p.store, count, raise, o, nil, nil)).RunEpochs(o.Shard(data), 2); err != nil {
			return err
		}
		assert.InDeltaSlice(t, slices.Repeat([]float64{2}, samples), p.store.GetVariable("uses").MustValue().Value(), 1e-12)
		return nil
	})
}

func TestBatchesThatAreNotTrainedOnAreRefused(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		o, data := ddpgomlx.New(ctx, c, sgd()), &batches{rows: []int{1, 4}}
		trainer := newProcess(t, 0).trainer(plain, o)
		_, err := trainer.Eval(o.Shard(data))
		assert.ErrorIs(t, err, ccl.ErrInvalid)
		assert.ErrorContains(t, err, "evaluate with Optimizer.Eval")
		_, err = o.Eval(trainer, o.Shard(data))
		assert.ErrorContains(t, err, "without Shard")
		_, err = o.NewLoop(trainer).RunEpochs(dataset.Buffer(o.Shard(data)), 1)
		assert.ErrorContains(t, err, "read ahead in the dataset that Shard is given")
		_, err = o.NewLoop(trainer).RunEpochs(o.Shard(dataset.Buffer(data)), 1)
		return err
	})
}

// One graph serves all numbers of rows, so the weights cannot come from its shapes.
func TestDynamicAxes(t *testing.T) {
	line := func(scope *model.Scope, x *graph.Node) *graph.Node {
		return graph.Mul(x, scope.In("model").VariableWithValue("w", 1.0).NodeValue(x))
	}
	mean := func(_, y []*graph.Node) *graph.Node { return graph.ReduceAllMean(y[0]) }
	data := func() train.Dataset {
		return listed{
			{Inputs: []*tensors.Tensor{tensors.FromValue([]float64{1, 2, 9})}},
			{Inputs: []*tensors.Tensor{tensors.FromValue([]float64{1, 2, 3, 4, 20})}},
		}
	}
	alone := newProcess(t, 0)
	_, err := train.NewLoop(train.NewTrainer(alone.backend, alone.store, line, mean, sgd(), nil, nil)).RunEpochs(data(), 1)
	require.NoError(t, err)
	got := make([]map[string][]float64, 2)
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, 0), ddpgomlx.New(ctx, c, sgd())
		trainer := train.NewTrainer(p.backend, p.store, line, mean, o, nil, nil).WithInputsDynamicAxes([]string{"batch"})
		_, err := o.NewLoop(trainer).RunEpochs(o.Shard(data()), 1)
		got[c.Rank()] = p.weights()
		return err
	})
	assertClose(t, alone.weights(), got, 1e-12)
}
