package ddp

import (
	"context"
	"fmt"

	"github.com/ccl/ccl"
)

// stream is the caller's queue of work on the device.
type stream struct {
	handle uintptr
	scale  func(dst, src ccl.Buffer, factor float64) error
	latest *ccl.Work // the others end before it
}

// The kinds of stream, which ranks must have alike.
const (
	noStream = iota
	plainStream
	scalingStream
)

func (s *stream) kind() int64 {
	switch {
	case s == nil:
		return noStream
	case s.scale == nil:
		return plainStream
	}
	return scalingStream
}

func describeStream(kind int64) string {
	switch kind {
	case noStream:
		return "no stream"
	case plainStream:
		return "a stream without a scale function"
	}
	return "a stream with a scale function"
}

// SetStream makes later steps queue behind the work on handle, a stream as for [ccl.Comm.Enqueue], and return without
// waiting for it. Later work on that stream sees the averages. Gradients must be in device memory, and are reduced
// where they lie. It is local, but all ranks must call it, and either all or none must give scale.
//
// scale enqueues dst = factor·src on the stream. The two have one length and any floating-point types, and may be
// the same buffer. It must not call the model. If it is nil, a step that needs it is [ccl.ErrUnsupported] and changes
// nothing: one with unequal sample counts, with float16 or 8-bit gradients, with [WithBFloat16], or on a product
// without Avg.
//
// A failure on the device is returned by the next step, by [Model.Verify] or by [Model.Close]. The host waits for the
// stream only where it needs a number from it: in Verify and the steps that call it, and in [Model.Broadcast],
// [Model.Clip] and [Model.Update]. Without an accelerator, as on the fake, steps return when they are complete.
func (m *Model) SetStream(handle uintptr, scale func(dst, src ccl.Buffer, factor float64) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.idle(); err != nil {
		return err
	}
	if err := gradientsOnDevice(m.params); err != nil {
		return err
	}
	if m.accumulated.samples > 0 {
		return invalid("SetStream cannot come between Accumulate and its step")
	}
	for _, b := range m.buckets {
		if verdict, _ := m.check(b.weighted.wire, ccl.Sum); verdict == ccl.Unsupported && m.comm.Size() > 1 {
			return unsupported("this product sums %v only on the host, so it cannot do that on a stream", b.weighted.wire)
		}
	}
	if err := m.stream.await(); err != nil {
		return err
	}
	work, err := m.comm.Enqueue(context.Background(), handle, &ccl.Batch{}) // refuses a stream that no step could use
	if err != nil {
		return err
	}
	if m.stream == nil {
		err = m.release()
	}
	m.stream = &stream{handle: handle, scale: scale, latest: work}
	return err
}

func gradientsOnDevice(params []Param) error {
	for i, p := range params {
		if p.trained() && p.Grad.Addr() == 0 {
			return invalid("a stream needs gradients in device memory, but that of %s is a Go slice", label(i, p.Name))
		}
	}
	return nil
}

// checkScale refuses a step that would need the missing scale function.
func (m *Model) checkScale() error {
	if m.stream.kind() != plainStream {
		return nil
	}
	for _, b := range m.buckets {
		switch c, _, _ := m.route(b); {
		case !m.step.even:
			return needsScale("the ranks have unequal sample counts")
		case b.averaged == nil:
			return needsScale(fmt.Sprint("this product has no Avg of ", m.params[b.spans[0].tensor].Grad.DType()))
		case c.converts && c.wire == ccl.Float32:
			return needsScale("float16 and 8-bit gradients travel as float32")
		case c.converts:
			return needsScale("WithBFloat16 converts the gradients")
		}
	}
	return nil
}

func needsScale(why string) error {
	return unsupported("SetStream needs a scale function, since %s", why)
}

// zerosLen is the number of elements that one call of scale sets to zero.
const zerosLen = 1 << 20

// scaleOnStream gives zeros for a factor of 0 whatever src holds, as it then has the caller's kernel read zeros.
func (m *Model) scaleOnStream(dst, src ccl.Buffer, factor float64) (err error) {
	if factor != 0 {
		return m.stream.scale(dst, src, factor)
	}
	if m.zeros.Len() == 0 {
		m.zeros, err = m.allocate(zerosLen, ccl.Float64, true)
	}
	for at := 0; at < dst.Len() && err == nil; at += zerosLen {
		n := min(zerosLen, dst.Len()-at)
		err = m.stream.scale(dst.Sub(at, at+n), ccl.DevicePtr(m.zeros.Addr(), n, src.DType()), 1)
	}
	return err
}

// submit runs the model's batch as part of a step, or leaves it on the stream.
func (m *Model) submit() error {
	defer m.batch.Reset()
	switch {
	case m.stream == nil:
		return m.comm.Do(m.step.ctx, &m.batch)
	case !m.comm.HasAccelerator(): // nothing would put the caller's later work behind it
		return m.runOnStream(m.step.ctx)
	}
	work, err := m.comm.Enqueue(m.contexts.detach(m.step.ctx), m.stream.handle, &m.batch)
	if err == nil {
		m.stream.latest = work
	}
	return m.abortOn(err) // gradients may have been scaled already
}

// drain waits for all that is on the stream, so that the host can read the tensors.
func (m *Model) drain(ctx context.Context) error {
	if m.stream == nil {
		return nil
	}
	return m.runOnStream(ctx)
}

func (m *Model) runOnStream(ctx context.Context) error {
	work, err := m.comm.Enqueue(ctx, m.stream.handle, &m.batch)
	if err != nil {
		return m.abortOn(err)
	}
	m.stream.latest = nil
	return work.Wait()
}

// await waits for what the model has left on the stream.
func (s *stream) await() error {
	if s == nil || s.latest == nil {
		return nil
	}
	err := s.latest.Wait()
	s.latest = nil
	return err
}
