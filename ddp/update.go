package ddp

import (
	"context"
	"errors"
	"slices"

	"github.com/ccl/ccl"
)

// Update takes the place of [Model.Average] and the optimizer's step, for an optimizer whose state is sharded. It
// averages the gradients that [Model.Owned] lists, calls update to change the values that it lists, and then gives
// every rank all the new values. The other gradients are left undefined. samples is as for Average.
//
// norm is the L2 norm of the whole averaged gradient, with the same bits on every rank. To clip, multiply the gradients
// by min(1, limit/norm). To skip a step whose norm is not finite, change nothing.
//
// update may call Owned, but no collective. If it fails on any rank, all get [ErrStopped], and still hold the same
// values, which include the changes that any rank made. With a reused context, a warm call allocates nothing.
func (m *Model) Update(ctx context.Context, samples int, update func(norm float64) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if update == nil {
		return invalid("Update was given no function")
	}
	if err := m.beginStep(ctx, callUpdate, samples); err != nil {
		return err
	}
	defer m.endStep()
	if err := m.reduceAll(); err != nil {
		return err
	}
	if m.stream != nil {
		if err := m.addSquares(m.sharded...); err != nil {
			return err
		}
	}
	norm, err := m.norm(0)
	if err != nil {
		return err
	}
	cause := m.callUnlocked(update, norm)
	if m.step.ctx == nil {
		return errors.Join(cause, invalid("the model was stopped or closed during Update"))
	}
	outcome := m.goOn(cause)
	if outcome != nil && !errors.Is(outcome, ErrStopped) {
		return outcome
	}
	for _, b := range m.sharded {
		if err := m.gatherValues(b); err != nil {
			return errors.Join(outcome, err)
		}
	}
	return outcome
}

// callUnlocked lets update call the model's methods, which refuse what an open step forbids.
func (m *Model) callUnlocked(update func(norm float64) error, norm float64) error {
	m.mu.Unlock()
	defer m.mu.Lock()
	return update(norm)
}

// What can make a rank's values unfit for Update.
const (
	noFlaw = iota
	sharedValues
	hostValues
)

func describeFlaw(flaw int64) string {
	if flaw == sharedValues {
		return "the values of two trained tensors overlap, so Update would lose the changes to one; list shared weights once"
	}
	return "the values of a trained tensor are a Go slice, but Update on a stream needs them in device memory"
}

func (m *Model) valueFlaw() int64 {
	if m.stream != nil && slices.ContainsFunc(m.params, func(p Param) bool { return p.trained() && p.Value.Addr() == 0 }) {
		return hostValues
	}
	if m.valuesApart {
		return noFlaw
	}
	defer m.batch.Reset()
	for _, p := range m.params {
		if p.trained() {
			m.batch.AllReduce(p.Value, p.Value, ccl.Sum) // writes
		}
	}
	if _, err := m.comm.Check(&m.batch); errors.Is(err, ccl.ErrInvalid) {
		return sharedValues
	}
	m.valuesApart = true
	return noFlaw
}

// gatherValues gives every rank the values of b, from their owners.
func (m *Model) gatherValues(b *bucket) error {
	switch {
	case m.comm.Size() == 1:
		return nil
	case len(b.spans) > 1 && m.stream == nil:
		return m.gatherFused(b)
	}
	for _, s := range b.spans {
		m.addGather(m.params[s.tensor].Value, m.countsWithin(b, s.at, s.at+s.len()))
	}
	return m.submit()
}

func (m *Model) addGather(memory ccl.Buffer, counts []int) {
	if mine, equal := m.ownPart(memory, counts); equal {
		m.batch.AllGather(memory, mine)
	} else {
		m.batch.AllGatherV(memory, mine, counts)
	}
}

// gatherFused moves bytes, since the values of one bucket may differ in type. All buckets use the same memory in turn.
func (m *Model) gatherFused(b *bucket) (err error) {
	if m.fusedValues.Len() == 0 {
		longest := 0
		for _, b := range m.sharded {
			if len(b.spans) > 1 {
				longest = max(longest, sum(b.valueCounts))
			}
		}
		onDevice := slices.ContainsFunc(m.params, func(p Param) bool { return p.trained() && p.Value.Addr() != 0 })
		if m.fusedValues, err = m.allocate(longest, ccl.Uint8, onDevice); err != nil {
			return err
		}
	}
	fused := m.fusedValues.Sub(0, sum(b.valueCounts))
	from := sum(b.valueCounts[:m.comm.Rank()])
	to := from + b.valueCounts[m.comm.Rank()]
	if err := m.copyValues(b, from, to, true); err != nil {
		return err
	}
	m.addGather(fused, b.valueCounts)
	if err := m.submit(); err != nil {
		return err
	}
	if err := m.copyValues(b, 0, from, false); err != nil {
		return err
	}
	return m.copyValues(b, to, fused.Len(), false)
}

// copyValues copies a range of the bytes of b's values into the fused memory, or out of it.
func (m *Model) copyValues(b *bucket, from, to int, in bool) error {
	at := 0
	for _, s := range b.spans {
		value := bytesOf(m.params[s.tensor].Value)
		if start, end := max(from, at), min(to, at+value.Len()); start < end {
			dst, src := value.Sub(start-at, end-at), m.fusedValues.Sub(start, end)
			if in {
				dst, src = src, dst
			}
			if err := m.transfer(dst, src, 1); err != nil {
				return err
			}
		}
		at += value.Len()
	}
	return nil
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
