package ddp

import (
	"context"

	"github.com/ccl/ccl"
)

// accumulated is the gradients that Accumulate has put aside for the next step.
type accumulated struct {
	samples int
	sums    []ccl.Buffer // by tensor: each gradient times its samples, in a Go slice of the wide type
}

// Accumulate puts the gradients aside, so that the next backward pass may overwrite them. samples is the number of
// samples or tokens over which they are the mean. It is local, and ranks may call it different numbers of times.
//
// The next step weighs all of them, and the gradients that it finds, by their samples. Pass it the samples of the last
// backward pass, or 0 if that was accumulated too. They are dropped if the step ends in [ErrStopped], and kept if it
// is refused for another reason.
//
// The sums are one more copy of the gradients, on the host and at least as wide as float32. So after [Model.SetStream]
// it is [ccl.ErrUnsupported]: add the gradients on the device, and pass the step their mean and all their samples.
func (m *Model) Accumulate(ctx context.Context, samples int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch err := m.enter(ctx); {
	case err != nil:
		return err
	case m.stream != nil:
		return unsupported("Accumulate adds on the host; with a stream, add the gradients on the device")
	case samples < 0:
		return invalid("Accumulate was given %d samples", samples)
	}
	a := &m.accumulated
	if m.averaged = false; samples == 0 {
		return nil
	}
	if a.sums == nil {
		a.sums = make([]ccl.Buffer, len(m.params))
	}
	for i, p := range m.params {
		switch {
		case !p.trained():
			continue
		case a.sums[i].Len() == 0:
			a.sums[i] = hostMemory(p.Grad.Len(), wide(p.Grad.DType()))
		case a.samples == 0:
			clear(a.sums[i].Bytes())
		}
		if err := m.scratch.add(ctx, m.comm, a.sums[i], p.Grad, samples); err != nil {
			return m.abortOn(err) // the sums are of no use now
		}
	}
	a.samples += samples
	return nil
}

// mergeAccumulated makes b's gradients the mean over all of this rank's samples in the step.
func (m *Model) mergeAccumulated(b *bucket) error {
	if m.step.accumulated == 0 {
		return nil
	}
	for _, s := range b.spans {
		sums, grad := m.accumulated.sums[s.tensor], m.params[s.tensor].Grad
		if err := m.scratch.add(m.step.ctx, m.comm, sums, grad, m.step.samples); err != nil {
			return m.abortOn(err)
		}
		if err := m.transfer(grad, sums, 1/float64(m.step.accumulated+m.step.samples)); err != nil {
			return err
		}
	}
	return nil
}

// add adds weight times b to sums, a Go slice of the wide type. With a weight of 0, b may hold anything.
func (s *scratch) add(ctx context.Context, c *ccl.Comm, sums, b ccl.Buffer, weight int) error {
	for at := 0; at < b.Len() && weight != 0; at += chunkLen {
		end := min(at+chunkLen, b.Len())
		data, err := s.readWide(ctx, c, b.Sub(at, end))
		if err != nil {
			return err
		}
		if data.DType() == ccl.Float32 {
			addScaled(sums.Sub(at, end), data, float32(weight))
		} else {
			addScaled(sums.Sub(at, end), data, float64(weight))
		}
	}
	return nil
}

func addScaled[T float32 | float64](dst, src ccl.Buffer, weight T) {
	sums := elements[T](dst)
	for i, x := range elements[T](src)[:len(sums)] {
		sums[i] += weight * x
	}
}
