package ddp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/ccl/ccl"
)

// Param is one tensor of a model. Its buffers, in Go or device memory, are the framework's live ones.
type Param struct {
	// Name identifies the tensor in errors. It may be empty, but only names can show that two tensors of one
	// length and type have changed places.
	Name string
	// Value holds the weights.
	Value ccl.Buffer
	// Grad holds their gradient: as many elements, of any floating-point type. It is the zero Buffer for state
	// that is only broadcast, such as frozen weights, running statistics or an optimizer's moments.
	Grad ccl.Buffer
}

func (p *Param) trained() bool { return p.Grad.Len() > 0 }

// describe gives everything about p on which ranks must agree.
func (p *Param) describe() string {
	text := "empty"
	if p.Value.Len() > 0 {
		text = fmt.Sprintf("%d %v", p.Value.Len(), p.Value.DType())
	}
	switch {
	case !p.trained():
		text += ", no gradient"
	case p.Grad.Len() != p.Value.Len() || p.Grad.DType() != p.Value.DType():
		text += fmt.Sprintf(", gradient of %d %v", p.Grad.Len(), p.Grad.DType())
	}
	return fmt.Sprintf("%q (%s)", p.Name, text)
}

// Model is one rank's replica of a set of tensors. Its methods may be called from any goroutine, and run one at a time.
type Model struct {
	mu      sync.Mutex
	comm    *ccl.Comm // nil once closed
	host    *ccl.Comm // for the ranks' own small exchanges, which need no device
	params  []Param
	id      int64     // tells models apart, alike on all ranks
	buckets []*bucket // of Average and Begin
	sharded []*bucket // of Update
	homes   []*bucket // by tensor; nil for one without a gradient

	step        step
	steps       int  // that have been opened
	averaged    bool // every gradient holds its average
	accumulated accumulated
	stream      *stream // nil until SetStream
	valuesApart bool    // it is known that no two trained tensors share values

	// Memory that calls reuse.
	contexts    contexts
	batch       ccl.Batch
	scratch     scratch
	counts      []int     // by rank
	sums        []uint64  // see sumsOf
	norms       []float64 // by rank, its sum of squares and its limit
	fusedValues ccl.Buffer
	zeros       ccl.Buffer
}

// New makes the ranks' models one: it checks that all list the same tensors, and copies rank 0's values to the others.
// List the tensors in the order of the forward pass, and call New after they have been initialised or loaded.
// A tensor that already has rank 0's checksum is not written, so not even a failure can damage it.
//
// If ranks differ in their options, or in the number, order, length or type of their tensors, all get
// [ccl.ErrMismatch] naming the first difference. If one rank's arguments are bad, all get [ccl.ErrInvalid].
// Nothing has been written then.
func New(ctx context.Context, c *ccl.Comm, params []Param, opts ...Option) (*Model, error) {
	ctx, c, err := enter(ctx, c, "ddp.New")
	if err != nil {
		return nil, err
	}
	s := settings{bucketBytes: defaultBucketBytes}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	m := &Model{comm: c, host: c.OnHost(), params: slices.Clone(params)}
	if m.id, err = agree(ctx, c, m.params, s, m.flaw(s)); err != nil {
		return nil, err
	}
	m.step.headers = make([]int64, c.Size()*headerLen)
	m.step.ready = make([]bool, len(params))
	if err := m.makeBuckets(s); err != nil {
		return nil, err
	}
	if err := m.broadcast(ctx, 0); err != nil {
		return nil, err
	}
	return m, nil
}

// flaw says what is wrong with New's arguments, if anything.
func (m *Model) flaw(s settings) string {
	switch {
	case s.bucketBytes < 1:
		return fmt.Sprintf("WithBucketBytes needs 1 or more, not %d", s.bucketBytes)
	case len(m.params) == 0:
		return "there are no tensors"
	}
	for i, p := range m.params {
		if p.trained() && !p.Grad.DType().IsFloat() {
			return fmt.Sprintf("%s has a gradient of %v, which is not a floating-point type; for halves, use ccl.SliceAs",
				label(i, p.Name), p.Grad.DType())
		}
	}
	if flaw := m.badMemory(m.params); flaw != "" {
		return flaw
	}
	for i, p := range m.params {
		if p.Grad.DType() != 0 && p.Grad.Len() != p.Value.Len() {
			return fmt.Sprintf("%s has %d elements, but its gradient has %d", label(i, p.Name), p.Value.Len(), p.Grad.Len())
		}
	}
	return ""
}

// badMemory finds the first tensor with a buffer that ccl would refuse, or with a gradient that overlaps another buffer.
func (m *Model) badMemory(params []Param) string {
	refusal := func(params []Param) error {
		defer m.batch.Reset()
		for _, p := range params {
			m.batch.Broadcast(p.Value, m.comm.Rank())  // reads
			m.batch.AllReduce(p.Grad, p.Grad, ccl.Sum) // writes
		}
		if _, err := m.comm.Check(&m.batch); errors.Is(err, ccl.ErrInvalid) {
			return errors.Unwrap(err)
		}
		return nil
	}
	if refusal(params) == nil {
		return ""
	}
	first := sort.Search(len(params), func(i int) bool { return refusal(params[:i+1]) != nil })
	if err := refusal(params[first : first+1]); err != nil {
		return fmt.Sprintf("the value or gradient of %s is unusable (%v)", label(first, params[first].Name), err)
	}
	return label(first, params[first].Name) + " overlaps an earlier one, and one of the two buffers is a gradient; list shared weights once"
}

// enter checks what every collective method needs. The mutex is held.
func (m *Model) enter(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	return m.idle()
}

func (m *Model) idle() error {
	switch {
	case m.comm == nil:
		return invalid("the model is closed, or does not come from New")
	case m.step.ctx != nil && m.step.call == callUpdate:
		return invalid("a step is open, until Update returns")
	case m.step.ctx != nil:
		return invalid("a step is open; call Wait after Begin")
	}
	return nil
}

// Rebind points the model at new memory, for a framework whose tensors move between steps. It is local.
// params must have the names, lengths and types that New was given. If it fails, nothing has changed.
func (m *Model) Rebind(params []Param) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.idle(); err != nil {
		return err
	}
	for i := range min(len(params), len(m.params)) {
		was, is := &m.params[i], &params[i]
		if is.Name != was.Name || !alike(is.Value, was.Value) || !alike(is.Grad, was.Grad) {
			return invalid("tensor %d was %s, but is now %s", i, was.describe(), is.describe())
		}
	}
	if len(params) != len(m.params) {
		return invalid("the number of tensors was %d, but is now %d", len(m.params), len(params))
	}
	if flaw := m.badMemory(params); flaw != "" {
		return invalid("%s", flaw)
	}
	if m.stream != nil {
		if err := gradientsOnDevice(params); err != nil {
			return err
		}
	}
	copy(m.params, params)
	m.valuesApart = false
	return nil
}

func alike(a, b ccl.Buffer) bool {
	return a.Len() == b.Len() && (a.Len() == 0 || a.DType() == b.DType())
}

// Close releases the model's buckets, which otherwise last as long as the communicator's device memory. It is local,
// safe to call twice, and leaves the communicator open. During a step it breaks the communicator.
// After [Model.SetStream] it waits for the last step, and returns its failure.
func (m *Model) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.comm == nil {
		return nil
	}
	if m.step.ctx != nil {
		m.comm.Abort(errors.New("ddp: the model was closed during a step"))
		m.endStep()
	}
	failed := errors.Join(m.stream.await(), m.release())
	m.comm, m.host, m.params, m.buckets, m.sharded, m.homes = nil, nil, nil, nil, nil, nil
	m.scratch, m.accumulated, m.contexts = scratch{}, accumulated{}, contexts{}
	return failed
}
