package ddpgomlx

import (
	"errors"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
)

// extraBatchesPath counts the batches that accumulation has trained on beyond one for each global step. It is a
// variable so that checkpoints hold it.
const extraBatchesPath = ownScope + "/extra_batches"

func counter(store *model.Store, path string) *model.Variable {
	return store.VariableWithValue(path, int64(0)).SetTrainable(false)
}

func readCounter(store *model.Store, path string) int64 {
	return tensors.ToScalar[int64](counter(store, path).MustValue())
}

func setCounter(store *model.Store, path string, n int64) error {
	return counter(store, path).SetValue(tensors.FromScalar(n))
}

// position returns the number of batches that have been trained on, before a checkpoint too.
func (o *Optimizer) position() int {
	if o.store == nil {
		return 0
	}
	return int(optimizer.GetGlobalStep(o.store)+readCounter(o.store, extraBatchesPath)) + o.window.batches
}

// resume is a collective that gives all ranks rank 0's position, and returns rank 0's from and to.
func (o *Optimizer) resume(trainer *train.Trainer, from, to int) (int, int, error) {
	if trainer.NumAccumulatingSteps() != 0 {
		return 0, 0, o.Stop(errStockAccumulation)
	}
	const global, extra, start, end = 0, 1, 2, 3
	store := trainer.Store()
	all, err := o.meet(resuming, facts{
		global: optimizer.GetGlobalStep(store), extra: readCounter(store, extraBatchesPath), start: int64(from), end: int64(to),
	})
	if err != nil {
		return 0, 0, o.abandon(err)
	}
	first := all[0]
	for rank, f := range all {
		if f[global] > first[global] {
			return 0, 0, mismatch("rank %d is at global step %d, but would get the variables of rank 0, which is at step %d; "+
				"load the latest checkpoint on rank 0", rank, f[global], first[global])
		}
	}
	err = errors.Join(setCounter(store, optimizer.GlobalStepVariableName, first[global]), setCounter(store, extraBatchesPath, first[extra]))
	if err != nil {
		return 0, 0, o.Stop(err)
	}
	o.store = store
	return int(first[start]), int(first[end]), nil
}

// startRun gives the loop rank 0's range of steps.
func (o *Optimizer) startRun(loop *train.Loop) error {
	from, to, err := o.resume(loop.Trainer, loop.StartStep, loop.EndStep)
	if err != nil {
		return err
	}
	loop.LoopStep, loop.StartStep, loop.EndStep = from, from, to
	if err := setCounter(o.store, model.JoinPath(train.TrainerAbsoluteScope, train.TrainLastStepVarName), int64(to)); err != nil {
		return o.Stop(err)
	}
	o.driven, o.endless, o.early = true, to >= 0, false
	o.dealt.Store(trainedOn)
	return nil
}
