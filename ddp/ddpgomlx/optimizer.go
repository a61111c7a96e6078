// Package ddpgomlx makes GoMLX's stock Trainer and Loop data-parallel, by wrapping their optimizer.
//
// A graph cannot call out to other processes, so a step is cut in two. The trainer's graph leaves the gradients in
// variables below the scope "/ddp", the ranks average those on the host, and a second graph applies them.
package ddpgomlx

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// Optimizer applies another optimizer to the ranks' average gradients. Give it to one train.Trainer, and train with
// [Optimizer.NewLoop] or [Optimizer.TrainStep]. It is for one goroutine at a time.
//
// Before the first step, every rank gets rank 0's variables, the optimizer's included, and random numbers of its own.
// The loss must be a mean. If it divides by a sum over the batch, as one with a mask does, each rank is weighted by
// that sum, and otherwise by the first axis of its first input; see [SetSamples] for other losses. A rank whose loss is
// not finite stops all of them with [ddp.ErrStopped], before any weight changes. Training metrics remain each rank's own.
type Optimizer struct {
	ctx     context.Context // GoMLX's hooks take none
	comm    *ccl.Comm
	inner   optimizer.Interface
	options []ddp.Option

	accumulation int
	clipNorm     float64
	commit       func(context.Context, func() error) error

	store    *model.Store // the trainer's, once that is known
	driven   bool         // something will finish the steps that the trainer begins
	endless  bool         // the loop has an end of its own, so Sample runs on through the epochs
	dealt    atomic.Int32 // the state of the latest batch from Shard or Sample
	early    bool         // Sample began before the trainer's step was known
	stopped  error        // the latest stop, of which all ranks know
	window   window
	random   *model.Variable                     // the random state, if training uses it
	kept     map[*model.Variable]*tensors.Tensor // what the trainer's graphs change, as of the last update
	updates  []*update
	replicas []*replica
}

var (
	_ optimizer.Interface         = (*Optimizer)(nil)
	_ train.OptimizeWithGradients = (*Optimizer)(nil)
)

// New wraps inner, which must also be a train.OptimizeWithGradients, as all of GoMLX's own are. It is local: bad
// arguments fail the first step. ctx applies to all communication, and opts are for [ddp.New].
func New(ctx context.Context, c *ccl.Comm, inner optimizer.Interface, opts ...ddp.Option) *Optimizer {
	return &Optimizer{ctx: ctx, comm: c.ForTraining(), inner: inner, options: opts, accumulation: 1, kept: map[*model.Variable]*tensors.Tensor{}}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("ddpgomlx: %w: %s", ccl.ErrInvalid, fmt.Sprintf(format, args...))
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("ddpgomlx: %w: %s", ccl.ErrMismatch, fmt.Sprintf(format, args...))
}

// SetAccumulation makes one update, and one exchange of gradients, of every steps batches, as if they were one batch.
// [Optimizer.Sync] applies a remainder. The loop counts batches, and the global step counts updates.
// All ranks must give the same number. One below 1 fails the next step.
func (o *Optimizer) SetAccumulation(steps int) { o.accumulation = steps }

// SetClipNorm scales the averaged gradients down where their L2 norm, over all trained variables together, is above
// limit. 0 turns that off. All ranks must give the same limit. A negative one fails the next step.
func (o *Optimizer) SetClipNorm(limit float64) { o.clipNorm = limit }

// SetCommit has each update of the variables run by commit, such as the Commit of an elastic.Group. The step returns
// commit's error as it is, and does not stop the other ranks. If a step fails before its update, the variables that
// the model itself changes, such as a schedule's counter, get their values back. nil turns that off.
func (o *Optimizer) SetCommit(commit func(ctx context.Context, update func() error) error) {
	o.commit = commit
}

// NewLoop takes the place of train.NewLoop. The loop's other hooks see the updated weights, and each run ends with
// [Optimizer.Sync].
//
// It is a collective that gives all ranks rank 0's global step, so only rank 0 needs to have loaded a checkpoint.
// If another rank is ahead of rank 0, each run fails with [ccl.ErrMismatch], and no variable has changed.
func (o *Optimizer) NewLoop(trainer *train.Trainer) *train.Loop {
	const name, first = "ddp", train.Priority(math.MinInt)
	_, _, failure := o.resume(trainer, 0, 0)
	loop := train.NewLoop(trainer)
	loop.LoopStep = o.position()
	loop.OnStart(name, first, func(loop *train.Loop, _ train.Dataset) error {
		if failure != nil {
			return failure
		}
		return o.startRun(loop)
	})
	loop.OnStep(name, first, func(_ *train.Loop, metrics []*tensors.Tensor) error { return o.finishBatch(metrics) })
	loop.OnEnd(name, first, func(*train.Loop, []*tensors.Tensor) error {
		o.driven, o.endless = false, false
		return o.Sync()
	})
	return loop
}

// TrainStep takes the place of trainer.TrainStep, which alone would update nothing, in a loop of your own.
func (o *Optimizer) TrainStep(trainer *train.Trainer, batch train.Batch) ([]*tensors.Tensor, error) {
	if o.store == nil {
		if _, _, err := o.resume(trainer, 0, 0); err != nil {
			return nil, err
		}
	}
	if o.early && o.position() != 0 {
		o.early = false
		return nil, invalid("Sample began at step 0, but the trainer is at step %d; call Optimizer.NewLoop before reading from it", o.position())
	}
	o.early, o.driven = false, true
	defer func() { o.driven = false }()
	metrics, err := trainer.TrainStep(batch)
	if err != nil {
		return nil, err
	}
	return metrics, o.finishBatch(metrics)
}

// Sync is a collective that applies the batches that are still accumulated, checks that all ranks hold the same
// trainable weights, as [ddp.Model.Verify] does, and gives them rank 0's other variables, such as batch
// normalisation's averages.
func (o *Optimizer) Sync() error {
	if o.window.batches > 0 {
		if err := o.step(); err != nil {
			return err
		}
	}
	return o.syncReplicas()
}

// Close releases the optimizer's buckets and graphs. It is local, and leaves the communicator open.
func (o *Optimizer) Close() (err error) {
	for _, u := range o.updates {
		u.apply.Finalize()
	}
	for _, r := range o.replicas {
		err = errors.Join(err, r.close())
	}
	return err
}

// UpdateGraph is for the trainer to call. Like all that builds a GoMLX graph, it reports errors by panicking, and the
// trainer returns them.
func (o *Optimizer) UpdateGraph(scope *model.Scope, g *graph.Graph, loss *graph.Node) {
	if !o.driven {
		panic(invalid("nothing would apply the gradients; train with Optimizer.NewLoop or Optimizer.TrainStep"))
	}
	if err := o.addUpdate(scope.Store(), g, loss); err != nil {
		panic(err)
	}
}

var errStockAccumulation = invalid("Trainer.AccumulateGradients would apply each rank's own gradients; call Optimizer.SetAccumulation in its place")

// UpdateGraphWithGradients is what Trainer.AccumulateGradients would call. It refuses, and names
// [Optimizer.SetAccumulation].
func (*Optimizer) UpdateGraphWithGradients(*model.Scope, []*graph.Node, dtypes.DType) {
	panic(errStockAccumulation)
}

// Clear deletes the wrapped optimizer's variables.
func (o *Optimizer) Clear(scope *model.Scope) error {
	if o.inner == nil {
		return invalid("the optimizer is nil")
	}
	return o.inner.Clear(scope)
}
