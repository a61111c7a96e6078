package ddpgomlx

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"
)

// wholeBatch is a copy of the tensors of a train.Batch that can be compared, sent and cut.
type wholeBatch struct {
	Rows, Inputs int
	Tensors      []wholeTensor // the inputs, and then the labels
}

type wholeTensor struct {
	DType      dtypes.DType
	Dimensions []int
	Data       []byte
}

// consume copies batch, and frees its tensors.
func consume(batch train.Batch) (wholeBatch, error) {
	b := wholeBatch{Rows: -1, Inputs: len(batch.Inputs)}
	for i, t := range slices.Concat(batch.Inputs, batch.Labels) {
		switch {
		case !t.Ok():
			return b, invalid("tensor %d of the batch is nil or finalized", i)
		case t.IsScalar():
		case b.Rows >= 0 && t.Shape().Dim(0) != b.Rows:
			return b, invalid("cannot divide a batch whose tensors have %d and %d rows", b.Rows, t.Shape().Dim(0))
		default:
			b.Rows = t.Shape().Dim(0)
		}
		whole := wholeTensor{DType: t.DType(), Dimensions: slices.Clone(t.Shape().Dimensions)}
		if t.Size() > 0 {
			if err := t.ConstBytes(func(data []byte) { whole.Data = slices.Clone(data) }); err != nil {
				return b, err
			}
			if !t.IsScalar() && t.Size()/b.Rows*t.DType().Bits()%8 != 0 {
				return b, invalid("cannot divide tensor %d of the batch, whose rows are not whole bytes", i)
			}
		}
		b.Tensors = append(b.Tensors, whole)
	}
	if b.Rows < 1 {
		return b, invalid("cannot divide a batch of scalars, or one with no rows")
	}
	return b, batch.Finalize()
}

func (b wholeBatch) checksum() int64 {
	sum := sha256.New()
	fmt.Fprintln(sum, b.Inputs)
	for _, t := range b.Tensors {
		fmt.Fprintln(sum, t.DType, t.Dimensions)
		sum.Write(t.Data)
	}
	return digest(sum.Sum(nil))
}

// cut returns the rows in [from, to), and all scalars.
func (b wholeBatch) cut(from, to int, spec any) (train.Batch, error) {
	parts := make([]*tensors.Tensor, len(b.Tensors))
	for i, t := range b.Tensors {
		dimensions, data := slices.Clone(t.Dimensions), t.Data
		if len(dimensions) > 0 {
			dimensions[0], data = to-from, data[len(data)/b.Rows*from:]
		}
		if parts[i] = tensors.FromShape(shapes.Make(t.DType, dimensions...)); len(data) == 0 {
			continue
		}
		if err := parts[i].MutableBytes(func(part []byte) { copy(part, data) }); err != nil {
			return train.Batch{}, err
		}
	}
	return train.Batch{Inputs: parts[:b.Inputs:b.Inputs], Labels: parts[b.Inputs:], Spec: spec}, nil
}
