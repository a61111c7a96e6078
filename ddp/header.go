package ddp

import "github.com/ccl/ccl"

// A step starts with an all-gather of each rank's header, from which all come to the same decisions.
const (
	headerModel = iota
	headerCall
	headerSamples
	headerStream // one of the stream kinds
	headerFlaw   // in Update, one of the value flaws
	headerLen
)

// call is the method that a rank is in.
type call int64

const (
	callAverage call = iota // also Begin
	callUpdate
	callStop
)

func (c call) String() string {
	if c == callUpdate {
		return "Update"
	}
	return "Average or Begin"
}

func (m *Model) header(rank int) []int64 { return m.step.headers[rank*headerLen:][:headerLen] }

func (m *Model) headers() (all, mine ccl.Buffer) {
	return ccl.Slice(m.step.headers), ccl.Slice(m.header(m.comm.Rank()))
}

func (m *Model) writeHeader() {
	mine := m.header(m.comm.Rank())
	mine[headerModel], mine[headerCall], mine[headerStream], mine[headerFlaw] = m.id, int64(m.step.call), m.stream.kind(), noFlaw
	if mine[headerSamples] = int64(m.step.samples); m.step.samples >= 0 {
		mine[headerSamples] += int64(m.accumulated.samples)
	}
	if m.step.call == callUpdate {
		mine[headerFlaw] = m.valueFlaw()
	}
}

func (m *Model) exchangeHeaders() error {
	if m.step.opening != nil {
		return m.step.opening.Wait()
	}
	all, mine := m.headers()
	return m.host.AllGather(m.step.ctx, all, mine)
}

// goOn exchanges the headers, and returns [ErrStopped] if any rank stops, as this one does if cause is not nil.
func (m *Model) goOn(cause error) error {
	if cause != nil {
		m.header(m.comm.Rank())[headerCall] = int64(callStop)
	}
	err := m.exchangeHeaders()
	for rank := 0; rank < m.comm.Size() && err == nil; rank++ {
		if call(m.header(rank)[headerCall]) == callStop {
			m.accumulated.samples = 0 // they belong to the step that was stopped, and may be its cause
			return stopped(m.step.ctx, m.comm, cause)
		}
	}
	return untold(cause, err)
}

// readHeaders finds this rank's weight in the step, or why the step cannot be made.
func (m *Model) readHeaders() error {
	s := &m.step
	s.even = true
	var total float64
	for rank := range m.comm.Size() {
		h, first := m.header(rank), m.header(0)
		switch {
		case h[headerModel] != first[headerModel]:
			return mismatch("ranks 0 and %d are averaging different models", rank)
		case h[headerCall] != first[headerCall]:
			return mismatch("rank 0 is in %v, but rank %d is in %v", call(first[headerCall]), rank, call(h[headerCall]))
		case h[headerStream] != first[headerStream]:
			return mismatch("rank 0 has %s, but rank %d has %s; call SetStream alike on all ranks",
				describeStream(first[headerStream]), rank, describeStream(h[headerStream]))
		case h[headerSamples] < 0:
			return invalid("rank %d has %d samples", rank, h[headerSamples])
		case h[headerFlaw] != noFlaw:
			return invalid("on rank %d, %s", rank, describeFlaw(h[headerFlaw]))
		}
		total += float64(h[headerSamples])
		s.even = s.even && h[headerSamples] == first[headerSamples]
	}
	if total == 0 {
		return invalid("no rank has any samples")
	}
	s.share = float64(m.header(m.comm.Rank())[headerSamples]) / total
	return nil
}
