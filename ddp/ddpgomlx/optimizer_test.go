package ddpgomlx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/context/initializers"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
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
	next  int
}

func (*batches) Name() string { return "batches" }
func (b *batches) Reset()     { b.next = 0 }

func (b *batches) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	if b.next == len(b.rows) {
		return nil, nil, nil, io.EOF
	}
	step, rows := b.next, b.rows[b.next]
	b.next++
	random, data := rand.New(rand.NewPCG(b.seed, uint64(step))), make([]float32, rows*7)
	for i := range data {
		data[i] = float32(random.NormFloat64())
	}
	if b.spoil != nil {
		err = b.spoil(step, data[:rows*5])
	}
	inputs = []*tensors.Tensor{tensors.FromFlatDataAndDimensions(data[:rows*5], rows, 5), tensors.FromScalar(float32(0.5))}
	return nil, inputs, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(data[rows*5:], rows, 2)}, err
}

// net is a model with two dense layers and a shift in each of some types.
type net struct {
	width     int
	shifts    []dtypes.DType
	optimizer func() optimizers.Interface
	extra     func(ctx *mlctx.Context, hidden *graph.Node) *graph.Node
}

func sgd() optimizers.Interface  { return optimizers.StochasticGradientDescent().WithLearningRate(0.5) }
func adam() optimizers.Interface { return optimizers.Adam().LearningRate(0.01).Done() }

var plain = net{width: 4, optimizer: sgd}

func (n net) model(ctx *mlctx.Context, _ any, inputs []*graph.Node) []*graph.Node {
	ctx = ctx.In("model")
	x := graph.Tanh(layers.Dense(ctx.In("hidden"), graph.Mul(inputs[0], inputs[1]), true, n.width))
	if n.extra != nil {
		x = n.extra(ctx, x)
	}
	x = layers.Dense(ctx.In("output"), x, true, 2)
	for i, t := range n.shifts {
		shift := ctx.WithInitializer(initializers.Zero).VariableWithShape(fmt.Sprint("shift", i), shapes.Make(t, 1, 2))
		x = graph.Add(x, graph.ConvertDType(shift.ValueGraph(x.Graph()), x.DType()))
	}
	return []*graph.Node{x}
}

// process is what one rank has of GoMLX.
type process struct {
	backend backends.Backend
	ctx     *mlctx.Context
}

func newProcess(t *testing.T, seed int) process {
	backend, err := simplego.New("")
	assert.NoError(t, err)
	p := process{backend, mlctx.New()}
	assert.NoError(t, p.ctx.SetRNGStateFromSeed(int64(1+seed)))
	return p
}

func (p process) trainer(n net, optimizer optimizers.Interface) *train.Trainer {
	return train.NewTrainer(p.backend, p.ctx, n.model, losses.MeanSquaredError, optimizer, nil, nil)
}

func (p process) weights() map[string][]float64 {
	all := map[string][]float64{}
	for v := range p.ctx.IterVariables() {
		if strings.HasPrefix(v.Scope(), "/model") {
			all[v.ScopeAndName()] = graph.MustExecOnce(p.backend, func(x *graph.Node) *graph.Node {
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
func clipped(ctx *mlctx.Context, x *graph.Node) *graph.Node {
	gain := ctx.VariableWithValue("gain", float32(1))
	train.AddPerStepUpdateGraphFn(ctx, x.Graph(), func(_ *mlctx.Context, g *graph.Graph) {
		gain.SetValueGraph(graph.ClipScalar(gain.ValueGraph(g), 0.999, 1.001))
	})
	return graph.Mul(x, gain.ValueGraph(x.Graph()))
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
				p, optimizer := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, test.net.optimizer())
				loop := optimizer.NewLoop(p.trainer(test.net, optimizer))
				loop.OnStep("before the final broadcast", 0, func(*train.Loop, []*tensors.Tensor) error {
					got[c.Rank()] = p.weights()
					return nil
				})
				if _, err := loop.RunEpochs(optimizer.Shard(&batches{rows: test.rows}), 1); err != nil {
					return err
				}
				assert.EqualValues(t, len(test.rows), loop.Trainer.GlobalStep())
				return optimizer.Close()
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
			p, optimizer := newProcess(t, c.Rank()+2*life), ddpgomlx.New(ctx, c, adam())
			save := func() error { return nil }
			if c.Rank() == 0 {
				handler, err := checkpoints.Build(p.ctx).Dir(dir).Done()
				if err != nil {
					return err
				}
				save, p.ctx = handler.Save, p.ctx.Checked(false)
			}
			trainer, ds := p.trainer(n, optimizer), optimizer.Shard(data())
			for spec, inputs, labels, err := ds.Yield(); !errors.Is(err, io.EOF); spec, inputs, labels, err = ds.Yield() {
				if _, err := optimizer.TrainStep(trainer, spec, inputs, labels); err != nil {
					return err
				}
			}
			got[c.Rank()] = p.weights()
			if err := errors.Join(optimizer.Sync(), save()); err != nil {
				return err
			}
		}
		return nil
	})
	assertClose(t, alone.weights(), got, 1e-5)
}

func TestStateIsSharedButNotRandomness(t *testing.T) {
	n := net{width: 4, optimizer: sgd, extra: func(ctx *mlctx.Context, x *graph.Node) *graph.Node {
		ctx.VariableWithValue("mean", float32(0)).SetTrainable(false).SetValueGraph(graph.ReduceAllMean(x))
		ctx.VariableWithValue("flag", true).SetTrainable(false).ValueGraph(x.Graph())
		return graph.Add(x, ctx.RandomUniform(x.Graph(), x.Shape()))
	}}
	var during, after [2]float32
	var random [2][]uint64
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		p, optimizer := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, sgd())
		mean := func() float32 { return tensors.ToScalar[float32](p.ctx.In("model").GetVariable("mean").MustValue()) }
		loop := optimizer.NewLoop(p.trainer(n, optimizer))
		loop.OnStep("look", 0, func(*train.Loop, []*tensors.Tensor) error {
			during[c.Rank()] = mean()
			return nil
		})
		if _, err := loop.RunSteps(&batches{rows: []int{4, 4}, seed: uint64(c.Rank())}, 2); err != nil {
			return err
		}
		after[c.Rank()] = mean()
		random[c.Rank()] = tensors.MustCopyFlatData[uint64](p.ctx.GetVariable(mlctx.RNGStateVariableName).MustValue())
		return nil
	})
	assert.NotEqual(t, during[0], during[1])
	assert.Equal(t, [2]float32{during[0], during[0]}, after)
	assert.NotEqual(t, random[0], random[1])
}

// Every rank keeps its communicator open, so it is not Close that releases the others.
func TestNaNLossStopsAllRanks(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
		p, optimizer := newProcess(t, c.Rank()), ddpgomlx.New(ctx, c, sgd())
		data := &batches{rows: []int{6, 6, 6}, spoil: func(step int, x []float32) error {
			if step == 1 {
				x[len(x)-1] = float32(math.NaN())
			}
			return nil
		}}
		loop := optimizer.NewLoop(p.trainer(plain, optimizer))
		_, err := loop.RunSteps(optimizer.Shard(data), 3)
		assert.ErrorIs(t, err, ddp.ErrStopped)
		assert.ErrorContains(t, err, "by rank 2: the batch loss is NaN")
		assert.EqualValues(t, 1, loop.Trainer.GlobalStep())
		for name, values := range p.weights() {
			assert.False(t, slices.ContainsFunc(values, math.IsNaN), name)
		}
		return optimizer.Sync()
	})
}

func TestOtherStopsReleaseTheOthers(t *testing.T) {
	for failing, want := range []error{ccl.ErrPeer, ddp.ErrStopped} {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			optimizer := ddpgomlx.New(ctx, c, sgd())
			data := &batches{rows: []int{2, 2}, spoil: func(step int, _ []float32) error {
				if step == failing && c.Rank() == 1 {
					return assert.AnError
				}
				return nil
			}}
			_, err := optimizer.NewLoop(newProcess(t, 0).trainer(plain, optimizer)).RunSteps(data, 2)
			if c.Rank() == 1 {
				assert.ErrorIs(t, optimizer.Stop(err), assert.AnError)
			} else {
				assert.ErrorIs(t, err, want)
			}
			return nil
		})
	}
}

type opaque struct{ optimizers.Interface }

func TestMistakes(t *testing.T) {
	type setup struct {
		net   net
		inner optimizers.Interface
		data  *batches
	}
	for want, test := range map[string]struct {
		change func(*setup) // on rank 1
		kind   error
	}{
		`"/model/hidden/dense/biases" (4 float32) on rank 0, but "/model/hidden/dense/biases" (3 float32) on rank 1`: {
			func(s *setup) { s.net.width = 3 }, ccl.ErrMismatch},
		`(2 float16) on rank 0, but "/model/shift0" (2 bfloat16) on rank 1`: {
			func(s *setup) { s.net.shifts = []dtypes.DType{dtypes.BFloat16} }, ccl.ErrMismatch},
		"has drifted on rank 1": {
			func(s *setup) {
				s.inner = optimizers.StochasticGradientDescent().WithDecay(false).WithLearningRate(0.5)
			}, ccl.ErrMismatch},
		"ranks disagree": {func(s *setup) { s.data.rows = s.data.rows[:1] }, ccl.ErrMismatch},
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			s := setup{net{width: 4, shifts: []dtypes.DType{dtypes.Float16}}, sgd(), &batches{rows: []int{4, 4}}}
			if c.Rank() == 1 {
				test.change(&s)
			}
			optimizer := ddpgomlx.New(ctx, c, s.inner)
			_, err := optimizer.NewLoop(newProcess(t, 0).trainer(s.net, optimizer)).RunEpochs(optimizer.Shard(s.data), 1)
			assert.ErrorIs(t, err, test.kind)
			assert.ErrorContains(t, err, want)
			return nil
		})
	}

	for want, loop := range map[string]func(o, bad *ddpgomlx.Optimizer) *train.Loop{
		"nothing would apply": func(o, _ *ddpgomlx.Optimizer) *train.Loop { return train.NewLoop(newProcess(t, 0).trainer(plain, o)) },
		"another optimizer":   func(o, _ *ddpgomlx.Optimizer) *train.Loop { return o.NewLoop(newProcess(t, 0).trainer(plain, sgd())) },
		"no UpdateGraphWith":  func(_, o *ddpgomlx.Optimizer) *train.Loop { return o.NewLoop(newProcess(t, 0).trainer(plain, o)) },
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 1}, func(ctx context.Context, c *ccl.Comm) error {
			_, err := loop(ddpgomlx.New(ctx, c, sgd()), ddpgomlx.New(ctx, c, opaque{sgd()})).RunSteps(&batches{rows: []int{2}}, 1)
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, want)
			return nil
		})
	}
}

func TestShardWarnsOfDifferentBatches(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	for differ := range 2 {
		var log strings.Builder
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
			optimizer, data := ddpgomlx.New(ctx, c, sgd()), &batches{rows: []int{6, 7}, seed: uint64(differ * c.Rank())}
			_, err := optimizer.NewLoop(newProcess(t, 0).trainer(plain, optimizer)).RunEpochs(optimizer.Shard(data), 1)
			return err
		})
		assert.Equal(t, differ, strings.Count(log.String(), "different batches"))
	}
}

// fixed yields the same tensors again and again.
type fixed struct {
	batches
	inputs []*tensors.Tensor
}

func (*fixed) IsOwnershipTransferred() bool { return false }

func (f *fixed) Yield() (any, []*tensors.Tensor, []*tensors.Tensor, error) {
	return "spec", f.inputs, nil, nil
}

func TestShard(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		optimizer, rows := ddpgomlx.New(ctx, c, sgd()), tensors.FromValue([][]int32{{1, 2}, {3, 4}, {5, 6}})
		for range 2 {
			spec, inputs, labels, err := optimizer.Shard(&fixed{inputs: []*tensors.Tensor{rows}}).Yield()
			if err != nil {
				return err
			}
			assert.Equal(t, "spec", spec)
			assert.Equal(t, [][][]int32{{{1, 2}}, {{3, 4}, {5, 6}}}[c.Rank()], inputs[0].Value())
			assert.Empty(t, labels)
		}
		for want, inputs := range map[string][]*tensors.Tensor{
			"3 and 1 rows": {rows, tensors.FromValue([]int32{1})}, "scalars": {tensors.FromScalar(1.0)}, "is nil": {rows, nil},
		} {
			_, _, _, err := optimizer.Shard(&fixed{inputs: inputs}).Yield()
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		return nil
	})
}
