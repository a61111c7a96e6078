package ddp

import (
	"context"
	"fmt"

	"github.com/ccl/ccl"
)

// A step starts with an all-gather of each rank's header.
const (
	headerModel = iota
	headerSamples
	headerStops // 1 if the rank is in Stop
	headerLen
)

// step is the averaging of one set of gradients. Every rank makes the same calls in the same order, whenever and in
// whatever order its own gradients become ready.
type step struct {
	ctx     context.Context // nil between steps
	err     error           // ends the step early
	headers []int64
	opening *ccl.Work // the all-gather of the headers, if Begin started it

	opened bool    // the headers have been read
	share  float64 // this rank's part of the samples
	even   bool    // all ranks have the same

	ready   []bool // by tensor
	started int    // buckets that run in the background
}

// Average replaces each gradient with its average over the ranks, and gives every rank the same bits.
//
// samples is the number of samples over which this rank's gradients are the mean. Ranks are weighted by it, so that
// the result is the gradient of the whole batch, however that was divided. A rank that has none passes 0, and its
// gradients are ignored. For a plain average, all pass 1.
//
// Steps 1, 2, 4 and so on to 1,024, and then every 1,024th, first call [Model.Verify]. That catches weights that were
// set after [New] or are not the live ones, and optimizers that differ between ranks.
// If the communicator breaks, the gradients are left undefined. With a reused context, a warm call allocates nothing.
func (m *Model) Average(ctx context.Context, samples int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.beginStep(ctx, samples); err != nil {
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
	if err := m.beginStep(ctx, samples); err != nil {
		return err
	}
	m.batch.AllGather(m.headers())
	m.step.opening = m.comm.Start(m.step.ctx, &m.batch)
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
	case s.ctx == nil:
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
	for s.err == nil && s.started < len(m.buckets) {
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
	if m.step.ctx == nil {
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
	err := m.beginStep(ctx, 0)
	if err == nil {
		defer m.endStep()
		m.header(m.comm.Rank())[headerStops] = 1
		if err = m.exchangeHeaders(); err == nil {
			_, err = AllGatherBytes(m.step.ctx, m.comm, []byte(reason(cause)))
		}
	}
	if err != nil {
		return fmt.Errorf("%w (and telling the other ranks failed: %w)", cause, err)
	}
	return fmt.Errorf("ddp: %w by rank %d: %w", ErrStopped, m.comm.Rank(), cause)
}

func (m *Model) header(rank int) []int64 { return m.step.headers[rank*headerLen:][:headerLen] }

func (m *Model) headers() (all, mine ccl.Buffer) {
	return ccl.Slice(m.step.headers), ccl.Slice(m.header(m.comm.Rank()))
}

func (m *Model) beginStep(ctx context.Context, samples int) error {
	if err := m.enter(ctx); err != nil {
		return err
	}
	m.step = step{ctx: ctx, headers: m.step.headers, ready: m.step.ready}
	clear(m.step.ready)
	for _, b := range m.buckets {
		b.missing = len(b.tensors)
	}
	mine := m.header(m.comm.Rank())
	mine[headerModel], mine[headerSamples], mine[headerStops] = m.id, int64(samples), 0
	return nil
}

func (m *Model) exchangeHeaders() error {
	if m.step.opening != nil {
		return m.step.opening.Wait()
	}
	all, mine := m.headers()
	return m.comm.AllGather(m.step.ctx, all, mine)
}

// open reads the headers, once. All ranks come to the same result.
func (m *Model) open() error {
	s := &m.step
	if s.opened {
		return nil
	}
	s.opened, s.even = true, true
	if err := m.exchangeHeaders(); err != nil {
		return err
	}
	for rank := range m.comm.Size() {
		if m.header(rank)[headerStops] != 0 {
			reasons, err := AllGatherBytes(s.ctx, m.comm, nil)
			if err != nil {
				return err
			}
			return fmt.Errorf("ddp: %w by rank %d: %s", ErrStopped, rank, reasons[rank])
		}
	}
	var total float64
	for rank := range m.comm.Size() {
		h, first := m.header(rank), m.header(0)
		switch {
		case h[headerModel] != first[headerModel]:
			return mismatch("ranks 0 and %d are averaging different models", rank)
		case h[headerSamples] < 0:
			return invalid("rank %d has %d samples", rank, h[headerSamples])
		}
		total += float64(h[headerSamples])
		s.even = s.even && h[headerSamples] == first[headerSamples]
	}
	if total == 0 {
		return invalid("no rank has any samples")
	}
	s.share = float64(m.header(m.comm.Rank())[headerSamples]) / total
	if checksDrift(m.steps + 1) {
		if err := m.verify(s.ctx); err != nil {
			return err
		}
	}
	m.steps++
	return nil
}

// start sends the next bucket on its way.
func (m *Model) start(b *bucket) error {
	if err := m.open(); err != nil {
		return err
	}
	op, err := m.pack(b)
	if err != nil {
		return err
	}
	m.batch.AllReduce(m.memory(b), m.memory(b), op)
	b.work = m.comm.Start(m.step.ctx, &m.batch)
	m.batch.Reset()
	m.step.started++
	return nil
}

func (m *Model) finishStep() error {
	defer m.endStep()
	if m.step.err != nil {
		return m.step.err
	}
	if err := m.open(); err != nil {
		return err
	}
	for _, b := range m.buckets {
		if err := m.reduce(b); err != nil {
			return err
		}
		if err := m.unpack(b); err != nil {
			return err
		}
	}
	return nil
}

// reduce completes b's all-reduce. One that has not started is done here and now, while its data is in the cache.
func (m *Model) reduce(b *bucket) error {
	if b.work != nil {
		return b.work.Wait()
	}
	op, err := m.pack(b)
	if err != nil {
		return err
	}
	return m.comm.AllReduce(m.step.ctx, m.memory(b), m.memory(b), op)
}

// endStep returns once nothing is using the gradients. Whatever failed has been reported by then.
func (m *Model) endStep() {
	if m.step.opening != nil {
		_ = m.step.opening.Wait()
	}
	for _, b := range m.buckets[:m.step.started] {
		_ = b.work.Wait()
		b.work = nil
	}
	m.step.ctx, m.step.opening = nil, nil
}
