package ddp

import (
	"context"

	"github.com/ccl/ccl"
)

// step is the averaging of one set of gradients. Every rank makes the same calls in the same order, whenever and in
// whatever order its own gradients become ready.
type step struct {
	ctx     context.Context // nil between steps
	call    call
	samples int   // over which the gradients that the step finds are the mean
	err     error // ends the step early
	buckets []*bucket
	headers []int64
	opening *ccl.Work // the all-gather of the headers, if Begin started it

	opened      bool    // the headers have been read
	accumulated int     // samples that Accumulate had put aside
	share       float64 // this rank's part of the samples
	even        bool    // all ranks have the same

	squares float64 // of the owned gradients so far, for the norm

	ready   []bool // by tensor
	started int    // buckets that Ready has sent on their way
}

// Average replaces each gradient with its average over the ranks, and gives every rank the same bits.
//
// samples is the number of samples, or of tokens, over which this rank's gradients are the mean. Ranks are weighted by it, so that
// the result is the gradient of the whole batch, however that was divided. A rank that has none passes 0, and its
// gradients are ignored. For a plain average, all pass 1.
//
// Steps 1, 2, 4 and so on to 1,024, and then every 1,024th, first call [Model.Verify]. That catches weights that were
// set after [New] or are not the live ones, and optimizers that differ between ranks.
// If the communicator breaks, the gradients are left undefined. With a reused context, a warm call allocates nothing.
func (m *Model) Average(ctx context.Context, samples int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.beginStep(ctx, callAverage, samples); err != nil {
		return err
	}
	return m.finishStep()
}

// Begin opens a step that does what [Model.Average] does, but during the backward pass. It does not wait for other
// ranks, and is best called before the forward pass. Unless it fails, [Model.Wait] must follow, and until then ctx
// applies and the communicator must be given no other collective.
func (m *Model) Begin(ctx context.Context, samples int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.beginStep(ctx, callAverage, samples); err != nil {
		return err
	}
	m.batch.AllGather(m.headers())
	m.step.opening = m.host.Start(m.step.ctx, &m.batch)
	m.batch.Reset()
	return nil
}

// Ready says that the gradient of tensor index, as [New] was given them, is final. It must not be touched again
// before [Model.Wait] returns.
//
// A bucket starts in the background as soon as its gradients, and those of the buckets before it, are ready. So
// any order is right, and the last tensor first overlaps best. The first bucket waits for all ranks to have begun.
// A failure of the step is returned by Wait too.
func (m *Model) Ready(index int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.step
	switch {
	case s.ctx == nil || s.call != callAverage:
		return invalid("Ready needs a step; call Begin first")
	case index < 0 || index >= len(m.params):
		return invalid("there is no tensor %d among %d", index, len(m.params))
	case s.ready[index]:
		return invalid("%s was already marked ready in this step", label(index, m.params[index].Name))
	}
	s.ready[index] = true
	if b := m.homes[index]; b != nil {
		b.missing--
	}
	for s.err == nil && m.comm.Size() > 1 && s.started < len(m.buckets) {
		b := m.buckets[s.started]
		if b.missing > 0 {
			break
		}
		s.err = m.start(b)
	}
	return s.err
}

// Wait ends the step that [Model.Begin] opened, and returns when every gradient holds its average.
// Those not yet marked count as ready.
func (m *Model) Wait() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.step.ctx == nil || m.step.call != callAverage {
		return invalid("Wait needs a step; call Begin first")
	}
	return m.finishStep()
}

// Stop is what a rank calls in place of its next step when it cannot go on, as after a NaN loss. That step then fails
// with [ErrStopped] on the others. Stop returns once they have reached it, with an error that is never nil and
// matches cause.
//
// Between Begin and Wait it is too late for that: Stop then breaks the communicator, and the others get [ccl.ErrPeer]
// with the text of cause. They also get ErrPeer when a rank closes its communicator or exits.
func (m *Model) Stop(ctx context.Context, cause error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if cause == nil {
		cause = invalid("Stop was given no cause")
	}
	if m.step.ctx != nil {
		m.comm.Abort(cause)
		m.endStep()
		return cause
	}
	if err := m.beginStep(ctx, callStop, 0); err != nil {
		return untold(cause, err)
	}
	defer m.endStep()
	return m.goOn(cause)
}

func (m *Model) beginStep(ctx context.Context, call call, samples int) error {
	if err := m.enter(ctx); err != nil {
		return err
	}
	// All kinds of step have one label, since ranks that differ in kind learn that from the headers and can go on.
	m.step = step{ctx: m.contexts.label(ctx, "ddp step"), call: call, samples: samples, headers: m.step.headers, ready: m.step.ready}
	if m.step.buckets = m.buckets; call == callUpdate {
		m.step.buckets = m.sharded
	}
	clear(m.step.ready)
	for _, b := range m.buckets {
		b.missing = len(b.spans)
	}
	m.averaged = false
	m.writeHeader()
	return nil
}

// open does all that can refuse the step, once, before any gradient changes. All ranks come to the same result.
func (m *Model) open() error {
	s := &m.step
	if s.opened {
		return nil
	}
	s.opened = true
	if err := m.goOn(nil); err != nil {
		return err
	}
	if err := m.readHeaders(); err != nil {
		return err
	}
	if m.comm.Size() > 1 {
		if err := m.checkScale(); err != nil {
			return err
		}
		if checksDrift(m.steps + 1) {
			if err := m.verify(s.ctx); err != nil {
				return err
			}
		}
		if err := m.provide(); err != nil {
			return err
		}
	}
	m.steps++
	s.accumulated, m.accumulated.samples = m.accumulated.samples, 0
	return nil
}

// start sends the next bucket on its way.
func (m *Model) start(b *bucket) error {
	if err := m.open(); err != nil {
		return err
	}
	m.step.started++
	if m.stream != nil {
		return m.reduce(b)
	}
	defer m.batch.Reset()
	if err := m.pack(b); err != nil {
		return err
	}
	b.work = m.comm.Start(m.step.ctx, &m.batch)
	return nil
}

func (m *Model) finishStep() error {
	defer m.endStep()
	err := m.reduceAll()
	m.averaged = err == nil
	return err
}

func (m *Model) reduceAll() error {
	if m.step.err != nil {
		return m.step.err
	}
	err := m.open()
	for i := 0; i < len(m.step.buckets) && err == nil; i++ {
		switch b := m.step.buckets[i]; {
		case m.comm.Size() == 1:
			err = m.mergeAccumulated(b)
		case i >= m.step.started:
			err = m.reduce(b)
		case b.work != nil:
			if err = b.work.Wait(); err == nil {
				err = m.unpack(b)
			}
		}
		if err == nil && m.step.call == callUpdate && m.stream == nil { // while they are in the cache
			err = m.addSquares(m.step.buckets[i])
		}
	}
	return err
}

// reduce does all of b's work here and now, while its data is in the cache, or puts all of it on the stream.
func (m *Model) reduce(b *bucket) error {
	if err := m.pack(b); err != nil {
		return err
	}
	if err := m.submit(); err != nil {
		return err
	}
	return m.unpack(b)
}

// endStep returns once only the stream is using the gradients. Whatever failed has been reported by then.
func (m *Model) endStep() {
	if m.step.opening != nil {
		_ = m.step.opening.Wait()
	}
	for _, b := range m.buckets {
		if b.work != nil {
			_ = b.work.Wait()
			b.work = nil
		}
	}
	m.batch.Reset()
	m.step.ctx, m.step.opening, m.step.buckets = nil, nil, nil
}
