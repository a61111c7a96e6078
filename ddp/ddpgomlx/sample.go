package ddpgomlx

import (
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/ccl/ccl/ddp"
)

// Sample returns a dataset in which each rank loads only its own samples. load returns new tensors with a row for each
// of the given indices, which it must not change. A rank whose share is empty loads sample 0, which does not count.
//
// The dataset goes on where training is, so a run that is resumed from a checkpoint neither repeats nor skips a batch.
// It ends with the sampler's epoch, except under Loop.RunSteps and Loop.RunToGlobalStep, where it runs on into the next.
// As with [Optimizer.Shard], each batch must be trained on before the next is read.
func (o *Optimizer) Sample(s *ddp.Sampler, load func(indices []int) (inputs, labels []*tensors.Tensor, err error)) train.Dataset {
	return dealer{o, "sampled", func(yield func(share, error) bool) {
		if s == nil || s.Steps() == 0 || load == nil {
			yield(share{}, o.Stop(invalid("Sample needs a sampler from ddp.NewSampler, and a function")))
			return
		}
		endless := o.endless
		o.endless, o.early = false, o.store == nil
		for step, more := o.position(), true; more; step++ {
			indices := s.Batch(step)
			rows := len(indices)
			if rows == 0 {
				indices = []int{0}
			}
			inputs, labels, err := load(indices)
			if err != nil {
				yield(share{}, o.Stop(err))
				return
			}
			more = yield(share{train.Batch{Inputs: inputs, Labels: labels}, rows}, nil) && (endless || (step+1)%s.Steps() != 0)
		}
	}}
}
