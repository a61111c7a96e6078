package ccl

import (
	"context"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm"
)

func (c *Comm) unfit(op string, b *Batch) error {
	switch {
	case c.absent():
		return errAbsent(op)
	case b == nil:
		return c.wrap(op, errNilBatch)
	}
	return nil
}

// Do runs b and returns when all of it is complete.
func (c *Comm) Do(ctx context.Context, b *Batch) error {
	if err := c.unfit("Do", b); err != nil {
		return err
	}
	return c.wrap("Do", c.c.Do(ctx, b.requests, c.use))
}

// Start runs a copy of b in the background, after the calls issued before it. Its buffers are in use, and ctx
// applies, until the work is done. Any error, a refusal too, comes from [Work.Wait].
//
// All ranks must issue collectives in one order, which goroutines that each start and await their own do not have.
// So a collective is [ErrInvalid] while another goroutine waits for one that it issued itself, unless either has a
// label from [LabelCalls]. Unless it is a barrier, the communicator then breaks with [ErrMismatch], since another rank
// may have let it in first. Not every race shows that way: give requests labels, or use package serve.
func (c *Comm) Start(ctx context.Context, b *Batch) *Work {
	w := newWork("Start")
	if w.refusal = c.unfit("Start", b); w.refusal == nil {
		c.c.Start(ctx, b.requests, c.use, &w.w)
	}
	return w
}

// Enqueue returns once b is on stream, the vendor's handle of a stream on this rank's device, behind the work
// that is already there. Its buffers must be device memory, and what needs the host to compute is refused.
// Ranks compare the batch while it is being submitted, so a mismatch is [ErrMismatch], here or from [Work.Wait],
// but the vendor's library may have seen the call by then.
// A backend without streams runs it as [Comm.Start] does.
func (c *Comm) Enqueue(ctx context.Context, stream uintptr, b *Batch) (*Work, error) {
	if err := c.unfit("Enqueue", b); err != nil {
		return nil, err
	}
	w := newWork("Enqueue")
	if err := c.c.Enqueue(ctx, hal.Stream(stream), b.requests, c.use, &w.w); err != nil {
		return nil, c.wrap("Enqueue", err)
	}
	return w, nil
}

// Check says what [Comm.Do] would make of b: the worst verdict among its operations, and the error if Do would
// refuse it. It is local, sends nothing, and does not count in the sequence.
func (c *Comm) Check(b *Batch) (Verdict, error) {
	if err := c.unfit("Check", b); err != nil {
		return Unsupported, err
	}
	verdict, err := c.c.Check(b.requests, c.use)
	return verdict, c.wrap("Check", err)
}

// Work is a batch that runs in the background. Its methods may be called from any goroutine, any number of times.
type Work struct {
	w       comm.Work
	op      string
	refusal error // why it never reached a communicator
}

// slabs hands out Works from arrays, so that only one call in slabSize allocates.
var slabs = sync.Pool{New: func() any { return new([]Work) }}

const slabSize = 256

func newWork(op string) *Work {
	slab, _ := slabs.Get().(*[]Work)
	if len(*slab) == 0 {
		*slab = make([]Work, slabSize)
	}
	w := &(*slab)[0]
	*slab = (*slab)[1:]
	slabs.Put(slab)
	w.op = op
	return w
}

// Wait returns when the work is done, with its error if it failed.
func (w *Work) Wait() error {
	switch {
	case w == nil || w.op == "":
		return invalid("Wait", "the work was never started")
	case w.refusal != nil:
		return w.refusal
	}
	return (&Comm{c: w.w.Comm()}).wrap(w.op, w.w.Wait())
}

// Done returns a channel that is closed when [Work.Wait] would return at once.
func (w *Work) Done() <-chan struct{} {
	if w == nil || w.w.Comm() == nil {
		return comm.Finished
	}
	return w.w.Done()
}
