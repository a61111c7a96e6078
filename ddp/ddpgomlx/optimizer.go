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

	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// Optimizer applies another optimizer to the ranks' average gradients. Give it to one train.Trainer, and train with
// [Optimizer.NewLoop] or [Optimizer.TrainStep]. It is for one goroutine at a time.
//
// Before the first step, every rank gets rank 0's variables, the optimizer's included, but keeps its own random state.
// Each rank is weighted by the first axis of its first input, so the loss should be a mean over that axis.
// A rank whose loss is not finite stops all of them with [ddp.ErrStopped], before any weight changes.
// Training metrics remain each rank's own.
type Optimizer struct {
	ctx     context.Context // GoMLX's hooks take none
	comm    *ccl.Comm
	inner   optimizers.Interface
	options []ddp.Option

	driven     bool                   // something will finish the steps that the trainer begins
	firstBatch atomic.Pointer[[]byte] // its checksum, if it came from Shard
	progress   *mlctx.Variable        // from the latest step: its index in updates, and its samples
	updates    []*update
	replicas   []*replica
}

var _ optimizers.Interface = (*Optimizer)(nil)

// New wraps inner, which must also be a train.OptimizeWithGradients, as all of GoMLX's own are. It is local: bad
// arguments fail the first step. ctx applies to all communication, and opts are for [ddp.New].
func New(ctx context.Context, c *ccl.Comm, inner optimizers.Interface, opts ...ddp.Option) *Optimizer {
	return &Optimizer{ctx: ctx, comm: c, inner: inner, options: opts}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("ddpgomlx: %w: %s", ccl.ErrInvalid, fmt.Sprintf(format, args...))
}

// NewLoop takes the place of train.NewLoop. The loop's other hooks see the updated weights, and each run ends with
// [Optimizer.Sync].
func (o *Optimizer) NewLoop(trainer *train.Trainer) *train.Loop {
	const name, first = "ddp", train.Priority(math.MinInt)
	loop := train.NewLoop(trainer)
	loop.OnStart(name, first, func(*train.Loop, train.Dataset) error {
		o.driven = true
		return nil
	})
	loop.OnStep(name, first, func(_ *train.Loop, metrics []*tensors.Tensor) error { return o.finishStep(metrics) })
	loop.OnEnd(name, first, func(*train.Loop, []*tensors.Tensor) error {
		o.driven = false
		return o.Sync()
	})
	return loop
}

// TrainStep takes the place of trainer.TrainStep, which alone would update nothing, in a loop of your own.
func (o *Optimizer) TrainStep(trainer *train.Trainer, spec any, inputs, labels []*tensors.Tensor) ([]*tensors.Tensor, error) {
	o.driven = true
	defer func() { o.driven = false }()
	metrics, err := trainer.TrainStep(spec, inputs, labels)
	if err != nil {
		return nil, err
	}
	return metrics, o.finishStep(metrics)
}

func (o *Optimizer) finishStep(metrics []*tensors.Tensor) error {
	if o.progress == nil {
		return o.Stop(invalid("the trainer has another optimizer; pass this one to train.NewTrainer"))
	}
	progress, err := o.readProgress()
	if err != nil {
		return o.Stop(err)
	}
	if loss := shapes.ConvertTo[float64](metrics[0].Value()); math.IsNaN(loss) || math.IsInf(loss, 0) {
		return o.Stop(fmt.Errorf("the batch loss is %v", loss))
	}
	u := o.updates[progress[0]]
	if err := u.replica.average(o.ctx, int(progress[1]), o.Stop); err != nil {
		return err
	}
	if _, err := u.apply.Exec(); err != nil {
		return o.Stop(err)
	}
	return nil
}

// Sync is a collective that checks that all ranks hold the same trainable weights, as [ddp.Model.Verify] does, and
// gives them rank 0's other variables, such as batch normalisation's averages.
func (o *Optimizer) Sync() error {
	if err := o.comm.Barrier(o.ctx); errors.Is(err, ccl.ErrMismatch) {
		return fmt.Errorf("ddpgomlx: all ranks must take the same number of steps: %w", err)
	} else if err != nil {
		return err
	}
	for _, r := range o.replicas {
		if err := r.sync(o.ctx, o.Stop); err != nil {
			return err
		}
	}
	return nil
}

// Stop takes the place of the next step on a rank that cannot go on, as [ddp.Model.Stop] does: the others then fail
// with [ddp.ErrStopped]. Before the first step it closes the communicator instead. The result matches cause.
func (o *Optimizer) Stop(cause error) error {
	if len(o.replicas) > 0 {
		return o.replicas[0].model.Stop(o.ctx, cause)
	}
	if cause == nil {
		cause = invalid("Stop was given no cause")
	}
	return errors.Join(cause, o.comm.Close())
}

// Close releases the optimizer's buckets and graphs. It is local, and leaves the communicator open.
func (o *Optimizer) Close() (err error) {
	for _, u := range o.updates {
		u.apply.Finalize()
	}
	for _, r := range o.replicas {
		err = errors.Join(err, r.model.Close())
	}
	return err
}

// UpdateGraph is for the trainer to call. Like all that builds a GoMLX graph, it reports errors by panicking, and the
// trainer returns them.
func (o *Optimizer) UpdateGraph(ctx *mlctx.Context, g *graph.Graph, loss *graph.Node) {
	if !o.driven {
		panic(invalid("nothing would apply the gradients; train with Optimizer.NewLoop or Optimizer.TrainStep"))
	}
	if err := o.addUpdate(ctx.Checked(false), g, loss); err != nil {
		panic(err)
	}
}

// Clear deletes the wrapped optimizer's variables.
func (o *Optimizer) Clear(ctx *mlctx.Context) error {
	if o.inner == nil {
		return invalid("the optimizer is nil")
	}
	return o.inner.Clear(ctx)
}
