package ddp

import (
	"context"
	"math"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/internal/squares"
)

// Clip scales the averaged gradients so that their L2 norm, over all tensors together, is at most limit. It returns
// the norm from before, with the same bits on every rank. If that is not finite, nothing is scaled, and all ranks
// should skip the update or stop. A limit of +Inf only measures.
//
// It follows [Model.Average] or [Model.Wait]. Each rank reads only its cut of the gradients for the norm.
func (m *Model) Clip(ctx context.Context, limit float64) (norm float64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.enter(ctx); err != nil {
		return 0, err
	}
	if !m.averaged {
		return 0, invalid("Clip needs averaged gradients; call it after Average or Wait")
	}
	m.step.ctx, m.step.squares = m.contexts.label(ctx, "ddp.Clip"), 0
	defer func() { m.step.ctx = nil }()
	if err := m.addSquares(m.sharded...); err != nil {
		return 0, err
	}
	if norm, err = m.norm(limit); err != nil {
		return 0, err
	}
	for rank := range m.comm.Size() {
		switch theirs, first := m.norms[2*rank+1], m.norms[1]; {
		case !(theirs > 0):
			return 0, invalid("rank %d clips to %v, but the limit must be above 0", rank, theirs)
		case theirs != first:
			return 0, mismatch("rank 0 clips to %v, but rank %d to %v", first, rank, theirs)
		}
	}
	if m.stream.kind() == plainStream && !math.IsInf(limit, 1) {
		return 0, needsScale("Clip scales the gradients")
	}
	if !(norm > limit) || math.IsInf(norm, 1) {
		return norm, nil
	}
	for _, p := range m.params {
		if p.trained() {
			if err := m.transfer(p.Grad, p.Grad, limit/norm); err != nil {
				return 0, err
			}
		}
	}
	return norm, nil
}

// addSquares adds those of the gradients that this rank owns in the buckets to the step's sum.
func (m *Model) addSquares(buckets ...*bucket) error {
	if err := m.drain(m.step.ctx); err != nil {
		return err
	}
	for _, b := range buckets {
		for _, s := range b.owned {
			x, err := m.scratch.squares(m.step.ctx, m.comm, m.params[s.tensor].Grad.Sub(s.from, s.to))
			if err != nil {
				return m.abortOn(err)
			}
			m.step.squares += x
		}
	}
	return nil
}

// norm returns the root of all ranks' sums of squares, and leaves their limits in m.norms.
func (m *Model) norm(limit float64) (float64, error) {
	if m.norms == nil {
		m.norms = make([]float64, 2*m.comm.Size())
	}
	mine := m.norms[2*m.comm.Rank():][:2]
	mine[0], mine[1] = m.step.squares, limit
	if err := m.host.AllGather(m.step.ctx, ccl.Slice(m.norms), ccl.Slice(mine)); err != nil {
		return 0, err
	}
	var total float64
	for rank := range m.comm.Size() {
		total += m.norms[2*rank]
	}
	return math.Sqrt(total), nil
}

// squares returns the sum of the squares of b's elements.
func (s *scratch) squares(ctx context.Context, c *ccl.Comm, b ccl.Buffer) (total float64, err error) {
	for at := 0; at < b.Len(); at += chunkLen {
		data, err := s.readWide(ctx, c, b.Sub(at, min(at+chunkLen, b.Len())))
		if err != nil {
			return 0, err
		}
		if data.DType() == ccl.Float32 {
			total += squares.Sum32(elements[float32](data))
		} else {
			total += squares.Sum(elements[float64](data))
		}
	}
	return total, nil
}
