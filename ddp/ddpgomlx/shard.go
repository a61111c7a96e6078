package ddpgomlx

import (
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

// Shard returns this rank's rows of each of ds's batches, so that the ranks together train on what one process would.
// The samples lie along the first axis of every tensor that is not a scalar. A batch with fewer rows than there are
// ranks goes to all of them whole.
//
// ds should yield the same batches on every rank. If each shuffles in its own way, an epoch repeats some samples and
// misses others, and the first step logs a warning.
//
// Every rank still reads all the data. Where that is too slow, give each a dataset of its own, by a [ddp.Sampler].
func (o *Optimizer) Shard(ds train.Dataset) train.Dataset { return shard{ds, o} }

type shard struct {
	train.Dataset
	o *Optimizer
}

func (s shard) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	spec, inputs, labels, err = s.Dataset.Yield()
	if err != nil {
		return nil, nil, nil, err
	}
	whole := slices.Concat(inputs, labels)
	parts, err := s.cut(whole)
	if owner, ok := s.Dataset.(train.DatasetCustomOwnership); !ok || owner.IsOwnershipTransferred() {
		for _, t := range whole {
			err = errors.Join(err, t.FinalizeAll())
		}
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return spec, parts[:len(inputs):len(inputs)], parts[len(inputs):], nil
}

func (s shard) cut(whole []*tensors.Tensor) ([]*tensors.Tensor, error) {
	rows, err := countRows(whole)
	if err != nil {
		return nil, err
	}
	from, to := 0, rows
	if rank, size := s.o.comm.Rank(), s.o.comm.Size(); size > 0 && rows >= size {
		from, to = rank*rows/size, (rank+1)*rows/size
	}
	first, sum := s.o.firstBatch.Load() == nil, sha256.New()
	parts := make([]*tensors.Tensor, len(whole))
	for i, t := range whole {
		shape := t.Shape().Clone()
		if !shape.IsScalar() {
			shape.Dimensions[0] = to - from
		}
		if parts[i] = tensors.FromShape(shape); t.Size() == 0 {
			continue
		}
		var copying error
		err := t.ConstBytes(func(data []byte) {
			if first {
				sum.Write(data)
			}
			if !shape.IsScalar() {
				data = data[len(data)/rows*from:]
			}
			copying = parts[i].MutableBytes(func(part []byte) { copy(part, data) })
		})
		if err = errors.Join(err, copying); err != nil {
			return nil, err
		}
	}
	if first {
		s.o.firstBatch.CompareAndSwap(nil, new(sum.Sum(nil)))
	}
	return parts, nil
}

func countRows(batch []*tensors.Tensor) (int, error) {
	rows := -1
	for i, t := range batch {
		switch {
		case !t.Ok():
			return 0, invalid("tensor %d of the batch is nil or finalized", i)
		case t.IsScalar():
		case rows >= 0 && t.Shape().Dim(0) != rows:
			return 0, invalid("Shard cannot divide a batch whose tensors have %d and %d rows", rows, t.Shape().Dim(0))
		default:
			rows = t.Shape().Dim(0)
		}
	}
	if rows < 0 {
		return 0, invalid("Shard cannot divide a batch of scalars")
	}
	return rows, nil
}
