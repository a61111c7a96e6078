package ddpgomlx_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/model/initializer"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

// batches is a dataset with a batch of each given number of rows.
type batches struct {
	rows  []int
	seed  uint64
	spoil func(step int, x []float32) error
}

func (*batches) Name() string { return "batches" }

func (b *batches) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		for step, rows := range b.rows {
			random, data := rand.New(rand.NewPCG(b.seed, uint64(step))), make([]float32, rows*7)
			for i := range data {
				data[i] = float32(random.NormFloat64())
			}
			var err error
			if b.spoil != nil {
				err = b.spoil(step, data[:rows*5])
			}
			if !yield(train.Batch{
				Inputs: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(data[:rows*5], rows, 5), tensors.FromScalar(float32(0.5))},
				Labels: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(data[rows*5:], rows, 2)},
			}, err) {
				return
			}
		}
	}
}

// net is a model with two dense layers and a shift in each of some types.
type net struct {
	width     int
	shifts    []dtypes.DType
	optimizer func() optimizer.Interface
	extra     func(scope *model.Scope, hidden *graph.Node) *graph.Node
}

func sgd() optimizer.Interface  { return optimizer.StochasticGradientDescent().WithLearningRate(0.5) }
func adam() optimizer.Interface { return optimizer.Adam().LearningRate(0.01).Done() }

var plain = net{width: 4, optimizer: sgd}

func (n net) model(scope *model.Scope, _ any, inputs []*graph.Node) []*graph.Node {
	scope = scope.In("model")
	x := graph.Tanh(layers.NewDense(scope.In("hidden"), graph.Mul(inputs[0], inputs[1]), n.width).WithBias(true).Done())
	if n.extra != nil {
		x = n.extra(scope, x)
	}
	x = layers.NewDense(scope.In("output"), x, 2).WithBias(true).Done()
	for i, t := range n.shifts {
		shift := scope.WithInitializer(initializer.Zero).VariableWithShape(fmt.Sprint("shift", i), shapes.Make(t, 1, 2))
		x = graph.Add(x, graph.ConvertDType(shift.NodeValue(x.Graph()), x.DType()))
	}
	return []*graph.Node{x}
}

// process is what one rank has of GoMLX.
type process struct {
	backend compute.Backend
	store   *model.Store
}

func newProcess(t *testing.T, seed int) process {
	backend, err := gobackend.New("")
	assert.NoError(t, err)
	p := process{backend, model.NewStore()}
	assert.NoError(t, p.store.SetRNGStateFromSeed(int64(1+seed)))
	return p
}

func (p process) trainer(n net, o optimizer.Interface) *train.Trainer {
	return train.NewTrainer(p.backend, p.store, n.model, loss.MeanSquaredError, o, nil, nil)
}

func (p process) weights() map[string][]float64 {
	all := map[string][]float64{}
	for v := range p.store.IterVariables() {
		if strings.HasPrefix(v.Scope(), "/model") {
			all[v.Path()] = model.MustCallOnce(p.backend, model.NewStore(), func(_ *model.Scope, x *graph.Node) *graph.Node {
				return graph.Reshape(graph.ConvertDType(x, dtypes.Float64), -1)
			}, v.MustValue()).Value().([]float64)
		}
	}
	return all
}

func assertClose(t *testing.T, want map[string][]float64, ranks []map[string][]float64, tolerance float64) {
	t.Helper()
	require.NotEmpty(t, want)
	require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(ranks[0])))
	for name := range want {
		assert.InDeltaSlice(t, want[name], ranks[0][name], tolerance, name)
		assert.Greater(t, max(slices.Max(want[name]), -slices.Min(want[name])), 4*tolerance, "%s is too small to tell", name)
	}
	for _, other := range ranks {
		assert.Equal(t, ranks[0], other)
	}
}

// clipped constrains a weight after each update.
func clipped(scope *model.Scope, x *graph.Node) *graph.Node {
	gain := scope.VariableWithValue("gain", float32(1))
	train.AddPerStepUpdateGraphFn(scope, x.Graph(), func(_ *model.Scope, g *graph.Graph) {
		gain.SetNodeValue(graph.ClipScalar(gain.NodeValue(g), 0.999, 1.001))
	})
	return graph.Mul(x, gain.NodeValue(x.Graph()))
}

func TestEqualsOneProcessOnTheWholeBatch(t *testing.T) {
	halves := []dtypes.DType{dtypes.BFloat16, dtypes.Float16, dtypes.Float64}
	for name, test := range map[string]struct {
		net       net
		ranks     int
		rows      []int
		product   string
		tolerance float64
	}{
		"one rank":         {net{width: 4, optimizer: adam}, 1, []int{8, 8}, "", 0},
		"one step":         {plain, 2, []int{12}, "", 1e-6},
		"uneven batches":   {plain, 3, []int{12, 10, 11, 2}, "atlas-300i-duo", 1e-6},
		"adam":             {net{width: 4, optimizer: adam}, 4, []int{12, 12, 7}, "nvidia", 1e-5},
		"equal gradients":  {net{width: 4, optimizer: sgd, shifts: []dtypes.DType{dtypes.Float32, dtypes.Float32}}, 2, []int{6, 5}, "", 1e-6},
		"halves":           {net{width: 4, optimizer: sgd, shifts: halves}, 2, []int{7}, "", 2e-3},
		"halves on Ascend": {net{width: 4, optimizer: sgd, shifts: halves}, 2, []int{7}, "atlas-300i-duo", 2e-3},
		"constraint":       {net{width: 4, optimizer: sgd, extra: clipped}, 2, []int{6, 6}, "", 1e-6},
	} {
		t.Run(name, func(t *testing.T) {
			alone := newProcess(t, 0)
			_, err := train.NewLoop(alone.trainer(test.net, test.net.optimizer())).RunEpochs(&batches{rows: test.rows}, 1)
			require.NoError(t, err)

			got := make([]map[string][]float64, test.ranks)
			ccltest.Run(t, ccltest.Job{Ranks: test.ranks, Product: test.product}, func(ctx context.Context, c *ccl.Comm) error {
				p, o := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, test.net.optimizer())
				loop := o.NewLoop(p.trainer(test.net, o))
				loop.OnStep("before the final broadcast", 0, func(*train.Loop, []*tensors.Tensor) error {
					got[c.Rank()] = p.weights()
					return nil
				})
				if _, err := loop.RunEpochs(o.Shard(&batches{rows: test.rows}), 1); err != nil {
					return err
				}
				assert.EqualValues(t, len(test.rows), loop.Trainer.GlobalStep())
				return o.Close()
			})
			assertClose(t, alone.weights(), got, test.tolerance)
		})
	}
}

// Only rank 0 has the checkpoint, so the others need Adam's moments from it too. The steps are the caller's own.
func TestResumesFromRankZerosCheckpoint(t *testing.T) {
	dir, data := t.TempDir(), func() train.Dataset { return &batches{rows: []int{8, 8, 8}} }
	n, alone := net{width: 4, optimizer: adam}, newProcess(t, 0)
	loop := train.NewLoop(alone.trainer(n, adam()))
	for range 2 {
		_, err := loop.RunEpochs(data(), 1)
		require.NoError(t, err)
	}

	got := make([]map[string][]float64, 2)
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		for life := range 2 {
			p, o := newProcess(t, c.Rank()+2*life), ddpgomlx.New(ctx, c, adam())
			save := func() error { return nil }
			if c.Rank() == 0 {
				handler, err := checkpoint.Build(p.store).Dir(dir).Done()
				if err != nil {
					return err
				}
				save = handler.Save
			}
			trainer, ds := p.trainer(n, o), o.Shard(data())
			for batch, err := range ds.Iter() {
				if err == nil {
					_, err = o.TrainStep(trainer, batch)
				}
				if err != nil {
					return err
				}
			}
			got[c.Rank()] = p.weights()
			if err := errors.Join(o.Sync(), save()); err != nil {
				return err
			}
		}
		return nil
	})
	assertClose(t, alone.weights(), got, 1e-5)
}

func TestRunningStateIsRankZerosAtTheEnd(t *testing.T) {
	n := net{width: 4, optimizer: sgd, extra: func(scope *model.Scope, x *graph.Node) *graph.Node {
		scope.VariableWithValue("mean", float32(0)).SetTrainable(false).SetNodeValue(graph.ReduceAllMean(x))
		scope.VariableWithValue("flag", true).SetTrainable(false).NodeValue(x.Graph())
		return x
	}}
	var during, after [2]float32
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, sgd())
		mean := func() float32 { return tensors.ToScalar[float32](p.store.GetVariable("/model/mean").MustValue()) }
		loop := o.NewLoop(p.trainer(n, o))
		loop.OnStep("look", 0, func(*train.Loop, []*tensors.Tensor) error {
			during[c.Rank()] = mean()
			return nil
		})
		if _, err := loop.RunSteps(&batches{rows: []int{4, 4}, seed: uint64(c.Rank())}, 2); err != nil {
			return err
		}
		after[c.Rank()] = mean()
		return nil
	})
	assert.NotEqual(t, during[0], during[1])
	assert.Equal(t, [2]float32{during[0], during[0]}, after)
}

// Every rank keeps its communicator open, so it is not Close that releases the others.
func TestNaNLossStopsAllRanks(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
		p, o := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, sgd())
		data := &batches{rows: []int{6, 6, 6}, spoil: func(step int, x []float32) error {
			if step == 1 {
				x[len(x)-1] = float32(math.NaN())
			}
			return nil
		}}
		loop := o.NewLoop(p.trainer(plain, o))
		_, err := loop.RunSteps(o.Shard(data), 3)
		assert.ErrorIs(t, err, ddp.ErrStopped)
		assert.ErrorContains(t, err, "by rank 2: the batch loss is NaN")
		assert.EqualValues(t, 1, loop.Trainer.GlobalStep())
		for name, values := range p.weights() {
			assert.False(t, slices.ContainsFunc(values, math.IsNaN), name)
		}
		return o.Sync()
	})
}

// Rank 1 fails in the middle of an accumulation, while rank 0 goes on to its end.
func TestStopDiscardsAccumulatedBatches(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		o := ddpgomlx.New(ctx, c, sgd())
		o.SetAccumulation(3)
		loop := o.NewLoop(newProcess(t, 0).trainer(plain, o))
		_, err := loop.RunEpochs(&batches{rows: []int{2, 2, 2}, spoil: func(step int, x []float32) error {
			if step == 1 && c.Rank() == 1 {
				x[0] = float32(math.NaN())
			}
			return nil
		}}, 1)
		assert.ErrorIs(t, err, ddp.ErrStopped)
		assert.Equal(t, err, o.Stop(err), "the others know already")
		err = o.Sync()
		assert.Zero(t, loop.Trainer.GlobalStep())
		return err
	})
}

func TestOtherStopsReleaseTheOthers(t *testing.T) {
	for failing := range 2 {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			o := ddpgomlx.New(ctx, c, sgd())
			data := &batches{rows: []int{2, 2}, spoil: func(step int, _ []float32) error {
				if step == failing && c.Rank() == 1 {
					return assert.AnError
				}
				return nil
			}}
			_, err := o.NewLoop(newProcess(t, 0).trainer(plain, o)).RunSteps(data, 2)
			if c.Rank() == 1 {
				assert.ErrorIs(t, o.Stop(err), assert.AnError)
			} else {
				assert.ErrorIs(t, err, ddp.ErrStopped)
				assert.ErrorContains(t, err, assert.AnError.Error())
			}
			return nil
		})
	}
}

type opaque struct{ optimizer.Interface }

func TestMistakes(t *testing.T) {
	type setup struct {
		net   net
		inner optimizer.Interface
		data  *batches
		clip  float64
	}
	for want, test := range map[string]struct {
		change func(*setup) // on rank 1
		kind   error
	}{
		`"/model/hidden/dense/biases" (4 float32) on rank 0, but "/model/hidden/dense/biases" (3 float32) on rank 1`: {
			func(s *setup) { s.net.width = 3 }, ccl.ErrMismatch},
		`(2 float16) on rank 0, but "/model/shift0" (2 bfloat16) on rank 1`: {
			func(s *setup) { s.net.shifts = []dtypes.DType{dtypes.BFloat16} }, ccl.ErrMismatch},
		"clips at 0, but rank 1 has 1 and clips at 2": {func(s *setup) { s.clip = 2 }, ccl.ErrMismatch},
		"has drifted on rank 1": {
			func(s *setup) {
				s.inner = optimizer.StochasticGradientDescent().WithDecay(false).WithLearningRate(0.5)
			}, ccl.ErrMismatch},
		"rank 0 is reading a batch and rank 1 is at the end of its data": {func(s *setup) { s.data.rows = s.data.rows[:1] }, ccl.ErrMismatch},
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			s := setup{net{width: 4, shifts: []dtypes.DType{dtypes.Float16}}, sgd(), &batches{rows: []int{4, 4}}, 0}
			if c.Rank() == 1 {
				test.change(&s)
			}
			o := ddpgomlx.New(ctx, c, s.inner)
			o.SetClipNorm(s.clip)
			_, err := o.NewLoop(newProcess(t, 0).trainer(s.net, o)).RunEpochs(o.Shard(s.data), 1)
			assert.ErrorIs(t, err, test.kind)
			assert.ErrorContains(t, err, want)
			return nil
		})
	}

	for want, loop := range map[string]func(o, bad *ddpgomlx.Optimizer) *train.Loop{
		"nothing would apply": func(o, _ *ddpgomlx.Optimizer) *train.Loop { return train.NewLoop(newProcess(t, 0).trainer(plain, o)) },
		"another optimizer":   func(o, _ *ddpgomlx.Optimizer) *train.Loop { return o.NewLoop(newProcess(t, 0).trainer(plain, sgd())) },
		"call Optimizer.SetAccumulation": func(o, _ *ddpgomlx.Optimizer) *train.Loop {
			trainer := newProcess(t, 0).trainer(plain, o)
			assert.NoError(t, trainer.AccumulateGradients(2))
			return o.NewLoop(trainer)
		},
		"SetAccumulation needs 1 or more, not 0": func(o, _ *ddpgomlx.Optimizer) *train.Loop {
			o.SetAccumulation(0)
			return o.NewLoop(newProcess(t, 0).trainer(plain, o))
		},
		"SetClipNorm needs 0 or more, not NaN": func(o, _ *ddpgomlx.Optimizer) *train.Loop {
			o.SetClipNorm(math.NaN())
			return o.NewLoop(newProcess(t, 0).trainer(plain, o))
		},
		"no UpdateGraphWith": func(_, o *ddpgomlx.Optimizer) *train.Loop { return o.NewLoop(newProcess(t, 0).trainer(plain, o)) },
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 1}, func(ctx context.Context, c *ccl.Comm) error {
			_, err := loop(ddpgomlx.New(ctx, c, sgd()), ddpgomlx.New(ctx, c, opaque{sgd()})).RunSteps(&batches{rows: []int{2}}, 1)
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, want)
			return nil
		})
	}
}

// Step 2 is the first at which the optimizers differ, and step 4 the next at which weights are compared.
func TestDriftIsFoundDuringTheRun(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		o := ddpgomlx.New(ctx, c, optimizer.StochasticGradientDescent().WithDecay(c.Rank() == 0))
		loop := o.NewLoop(newProcess(t, 0).trainer(plain, o))
		_, err := loop.RunEpochs(o.Shard(&batches{rows: slices.Repeat([]int{2}, 7)}), 1)
		var drift *ddp.DriftError
		assert.ErrorAs(t, err, &drift)
		assert.EqualValues(t, 3, loop.Trainer.GlobalStep())
		return nil
	})
}

// scheduled counts its steps in the trainer's graph, not in the update.
func scheduled(scope *model.Scope, x *graph.Node) *graph.Node {
	cosineschedule.New(scope.Store().RootScope(), x.Graph(), dtypes.Float32).LearningRate(0.5).PeriodSteps(5).Done()
	return x
}

// As in an elastic job, a commit fails without updating, another fails after it, and new optimizers take over.
func TestCommit(t *testing.T) {
	n, alone := net{width: 4, extra: scheduled}, newProcess(t, 0)
	rows := []int{6, 6, 6, 6}
	_, err := train.NewLoop(alone.trainer(n, sgd())).RunEpochs(&batches{rows: rows}, 1)
	require.NoError(t, err)

	got, errLost, errChanged := make([]map[string][]float64, 2), errors.New("lost"), errors.New("changed")
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		p, calls, commits := newProcess(t, c.Rank()), 0, 0
		commit := func(_ context.Context, update func() error) error {
			assert.EqualValues(t, commits, optimizer.GetGlobalStep(p.store))
			if calls++; calls == 2 {
				return errLost
			}
			commits++
			if err := update(); err != nil || calls != 4 {
				return err
			}
			return errChanged
		}
		for _, want := range []error{errLost, errChanged, nil} {
			o := ddpgomlx.New(ctx, c, sgd())
			o.SetCommit(commit)
			_, err := o.NewLoop(p.trainer(n, o)).RunEpochs(o.Shard(skipping{&batches{rows: rows}, commits}), 1)
			assert.ErrorIs(t, err, want)
		}
		assert.Equal(t, len(rows), commits)
		got[c.Rank()] = p.weights()
		return nil
	})
	assertClose(t, alone.weights(), got, 1e-6)
}

// skipping is a dataset without its first n batches.
type skipping struct {
	train.Dataset
	n int
}

func (s skipping) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		for batch, err := range s.Dataset.Iter() {
			if s.n--; s.n < 0 && !yield(batch, err) {
				return
			}
		}
	}
}
