package ddpgomlx

import (
	"iter"

	"github.com/gomlx/gomlx/ml/train"
)

// share is this rank's part of a batch. GoMLX cannot run on no rows, so with 0 the batch holds one that is lent.
type share struct {
	batch train.Batch
	rows  int
}

// The states of Optimizer.dealt. A batch cannot carry its weight through the trainer, so only one is out at a time.
const (
	trainedOn  int32 = iota // or there is none
	owned                   // it counts
	lent                    // it does not
	passedOver              // the next was asked for first
)

var errPassedOver = invalid("each batch from Shard or Sample must be trained on before the next is read; " +
	"evaluate with Optimizer.Eval, and read ahead in the dataset that Shard is given")

// dealer is the dataset that Shard and Sample return.
type dealer struct {
	o      *Optimizer
	name   string
	shares iter.Seq2[share, error]
}

func (d dealer) Name() string { return d.name }

func (d dealer) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		for s, err := range d.shares {
			if err != nil {
				yield(train.Batch{}, err)
				return
			}
			state := owned
			if s.rows == 0 {
				state = lent
			}
			d.o.dealt.Store(state)
			if !yield(s.batch, nil) {
				d.o.dealt.Store(trainedOn)
				return
			}
			if d.o.dealt.CompareAndSwap(state, passedOver) {
				yield(train.Batch{}, errPassedOver)
				return
			}
		}
	}
}
