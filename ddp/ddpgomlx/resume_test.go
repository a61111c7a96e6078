package ddpgomlx_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

// seeded is a process whose random state a checkpoint can replace, and that loads the one in dir, unless that is "".
func seeded(t *testing.T, dir string) (p process, save func() error) {
	p = process{newProcess(t, 0).backend, model.NewStore()}
	p.store.SetParam(model.ParamInitialSeed, int64(1))
	if dir == "" {
		return p, func() error { return nil }
	}
	handler, err := checkpoint.Build(p.store).Dir(dir).Done()
	assert.NoError(t, err)
	return p, handler.Save
}

// All ranks have one seed, and in the second life one checkpoint.
func TestRanksDrawDifferentNumbers(t *testing.T) {
	n := net{width: 4, extra: func(scope *model.Scope, x *graph.Node) *graph.Node {
		drawn := scope.VariableWithValue("drawn", 0.0).SetTrainable(false)
		drawn.SetNodeValue(scope.RandomUniform(x.Graph(), drawn.Shape()))
		return x
	}}
	record := func(p process, loop *train.Loop, drawn *[]float64) {
		loop.OnStep("record", 0, func(*train.Loop, []*tensors.Tensor) error {
			*drawn = append(*drawn, p.weights()["/model/drawn"][0])
			return nil
		})
	}
	var stock []float64
	alone, _ := seeded(t, "")
	loop := train.NewLoop(alone.trainer(n, sgd()))
	record(alone, loop, &stock)
	_, err := loop.RunEpochs(&batches{rows: []int{3, 3}}, 2)
	assert.NoError(t, err)

	dir, drawn := t.TempDir(), make([][]float64, 3)
	for range 2 {
		ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
			p, save := seeded(t, dir)
			o := ddpgomlx.New(ctx, c, sgd())
			loop := o.NewLoop(p.trainer(n, o))
			record(p, loop, &drawn[c.Rank()])
			if _, err := loop.RunEpochs(o.Shard(&batches{rows: []int{3, 3}}), 1); err != nil || c.Rank() != 0 {
				return err
			}
			return save()
		})
	}
	assert.Equal(t, stock, drawn[0])
	distinct := map[float64]bool{}
	for _, numbers := range drawn {
		for _, x := range numbers {
			distinct[x] = true
		}
	}
	assert.Len(t, distinct, 3*4)
}

// With dropout, accumulation that leaves a remainder, and a checkpoint that only rank 0 has.
func TestResumedRunEndsWithTheSameBits(t *testing.T) {
	dropped := func(scope *model.Scope, x *graph.Node) *graph.Node {
		return perToken(scope, layers.DropoutStatic(scope, x, 0.25))
	}
	run := func(dir string, runs ...int) (weights map[string][]float64) {
		ccltest.Run(t, ccltest.Job{Ranks: 3}, func(ctx context.Context, c *ccl.Comm) error {
			p, save := seeded(t, []string{dir, "", ""}[c.Rank()])
			o := ddpgomlx.New(ctx, c, adam())
			o.SetAccumulation(2)
			s, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: 24, Batch: 6})
			loop := o.NewLoop(train.NewTrainer(p.backend, p.store, dropped, tokenLoss, o, nil, nil))
			for i := 0; err == nil && i < len(runs); i++ {
				_, err = loop.RunSteps(o.Sample(s, sentences), runs[i])
			}
			if err != nil || c.Rank() != 0 {
				return err
			}
			weights = p.weights()
			return save()
		})
		return weights
	}
	dir := t.TempDir()
	want := run("", 3, 4)
	assert.NotEqual(t, want, run(dir, 3))
	assert.Equal(t, want, run(dir, 4))
}

func TestCheckpointOnSomeRanks(t *testing.T) {
	dir := t.TempDir()
	// run trains to a global step, with the checkpoint on one of two ranks.
	run := func(holder, target int, check func(p process, steps int, err error)) {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			p, save := seeded(t, map[int]string{holder: dir}[c.Rank()])
			o, steps := ddpgomlx.New(ctx, c, sgd()), 0
			loop := o.NewLoop(p.trainer(plain, o))
			loop.OnStep("count", 0, func(loop *train.Loop, _ []*tensors.Tensor) error {
				steps++
				assert.Equal(t, target, loop.EndStep)
				assert.EqualValues(t, loop.LoopStep+1, loop.Trainer.GlobalStep())
				return nil
			})
			loop.OnEnd("save", 0, func(*train.Loop, []*tensors.Tensor) error { return save() })
			_, err := loop.RunToGlobalStep(o.Shard(&batches{rows: []int{2, 2, 2}}), target)
			check(p, steps, err)
			return nil
		})
	}
	for _, life := range []struct{ target, steps int }{{3, 3}, {5, 2}, {5, 0}} {
		run(0, life.target, func(p process, steps int, err error) {
			assert.NoError(t, err)
			assert.Equal(t, life.steps, steps)
			assert.EqualValues(t, life.target, optimizer.GetGlobalStep(p.store))
		})
	}
	run(1, 7, func(_ process, steps int, err error) {
		assert.ErrorIs(t, err, ccl.ErrMismatch)
		assert.ErrorContains(t, err, "rank 1 is at global step 5")
		assert.Zero(t, steps)
	})
}

// In a loop of the caller's own, Sample is read before any trainer is seen.
func TestSampleDoesNotRestartInSilence(t *testing.T) {
	for _, global := range []int64{0, 1} {
		t.Run(fmt.Sprint(global), func(t *testing.T) {
			ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
				p, o := newProcess(t, 0), ddpgomlx.New(ctx, c, sgd())
				assert.NoError(t, optimizer.GetGlobalStepVar(p.store).SetValue(tensors.FromScalar(global)))
				s, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: 6, Batch: 2})
				if err != nil {
					return err
				}
				trainer := p.tokenTrainer(o)
				epoch := func() error {
					for batch, err := range o.Sample(s, sentences).Iter() {
						if err == nil {
							_, err = o.TrainStep(trainer, batch)
						}
						if err != nil {
							return err
						}
					}
					return nil
				}
				if err = epoch(); global > 0 {
					assert.ErrorContains(t, err, "Sample began at step 0, but the trainer is at step 1")
					err = epoch()
				}
				assert.EqualValues(t, 3, trainer.GlobalStep())
				return err
			})
		})
	}
}
