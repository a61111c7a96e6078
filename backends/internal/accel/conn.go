package accel

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// Conn has the Submit, Wait and Close of a hal.Conn.
//
// Libraries connect to peers inside the first call that needs a link, and block there until they arrive. So only a
// batch whose links exist is issued directly, and any other on the Conn's thread, which Submit can leave.
type Conn struct {
	comm    Comm
	options Options
	jobs    chan job

	// These belong to Submit.
	issueJob job // made once, so that handing a batch to the thread does not allocate
	ctx      context.Context
	unwatch  func() bool

	mu      sync.Mutex
	pending []*Batch // tickets (succeeded, last], each at its remainder
	spare   []*Batch
	current *Batch // the one being issued
	direct  bool   // that is on Submit's own thread
	watched <-chan struct{}
	// succeeded <= drained <= last. Those up to drained have left the device, but may have been aborted.
	succeeded, drained, last hal.Ticket
	pendingSteps             int
	call                     Call  // the one in progress
	failure                  error // the first
	closed                   bool
}

// NewConn starts a Conn's thread. Unless Close is called, the caller calls Free.
func NewConn(comm Comm, o Options) *Conn {
	o.Frees = cmp.Or(o.Frees, new(Frees))
	c := &Conn{
		comm: comm, options: o, jobs: make(chan job, 1), pending: make([]*Batch, o.MaxPending),
		unwatch: func() bool { return false },
	}
	c.issueJob = job{func() error { return c.comm.Issue(c.ctx, c.current) }, make(chan error, 1)}
	go c.serve(make(chan struct{}))
	o.Frees.add(c)
	return c
}

// Submit implements hal.Conn.
func (c *Conn) Submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	t, err := c.submit(ctx, stream, ops)
	if err != nil {
		return 0, c.Report(ctx, err)
	}
	return t, nil
}

func (c *Conn) submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if err := c.Failure(); err != nil { // an abandoned Issue may be reading what Prepare writes
		return 0, err
	}
	call, steps, err := c.comm.Prepare(ops)
	if err != nil {
		return 0, err
	}
	c.options.Frees.launching.RLock()
	defer c.options.Frees.launching.RUnlock()
	b, t, err := c.take(ctx, call, steps, stream)
	if err != nil {
		return 0, err
	}
	if c.direct {
		err := c.comm.Issue(ctx, b)
		c.mu.Lock()
		if c.direct = false; err != nil || b.Begun {
			c.endCall(err)
			c.mu.Unlock()
			return t, err
		}
		c.mu.Unlock()
	}
	c.ctx = ctx
	if err = c.hand(ctx, c.issueJob); err != nil && ctx.Err() != nil {
		c.Fail(err)
		c.comm.Interrupt(err, false)
	}
	return t, err
}

// take begins a call, once there is room, and returns a batch that is set to follow the last unfinished one.
func (c *Conn) take(ctx context.Context, call Call, steps int, stream hal.Stream) (*Batch, hal.Ticket, error) {
	full := func() bool { return int(c.last-c.succeeded) == len(c.pending) }
	crowded := func() bool { return c.pendingSteps+steps > c.options.MaxDirectSteps }
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watch(ctx)
	ready := func() bool {
		if full() || crowded() {
			c.reap()
		}
		return c.failure != nil || !full() && c.call == NoCall
	}
	c.await(ctx, ready)
	if err := cmp.Or(c.failure, ctx.Err()); err != nil {
		return nil, 0, err
	}

	if len(c.spare) == 0 {
		c.spare = append(c.spare, &Batch{Slot: int(c.last - c.succeeded)})
	}
	b := c.spare[len(c.spare)-1]
	c.spare = c.spare[:len(c.spare)-1]
	*b = Batch{Slot: b.Slot, Event: b.Event, Call: call, Stream: stream, steps: steps, oldest: c.succeeded + 1}
	if c.succeeded < c.last {
		if before := c.batch(c.last); before.Stream != stream {
			b.After = before.Event
		}
		if len(c.spare) == 0 {
			b.Oldest = c.batch(b.oldest).Event
		}
	}
	c.current, c.call, c.direct = b, call, call == Queuing && !crowded()
	return b, c.last + 1, nil
}

// await returns when ready is true or ctx has ended. mu is held then and in ready, but not in between.
func (c *Conn) await(ctx context.Context, ready func() bool) {
	for !ready() && ctx.Err() == nil {
		c.mu.Unlock()
		_ = poll.Until(ctx, func() bool { // the loop looks at ctx
			c.mu.Lock()
			defer c.mu.Unlock()
			return ready()
		})
		c.mu.Lock()
	}
}

// watch lets the end of ctx interrupt a direct Issue. The context is the communicator's, so this is set up once.
// mu is held.
func (c *Conn) watch(ctx context.Context) {
	if ctx.Done() != c.watched {
		c.unwatch()
		c.watched, c.unwatch = ctx.Done(), context.AfterFunc(ctx, func() { c.interrupt(ctx) })
	}
}

func (c *Conn) interrupt(ctx context.Context) {
	c.mu.Lock()
	blocked := c.direct && c.watched == ctx.Done()
	if blocked {
		c.fail(ctx.Err())
	}
	c.mu.Unlock()
	if blocked {
		c.comm.Interrupt(ctx.Err(), true)
	}
}

// endCall lists the call's batch as pending, also if it failed: some of its work may be on the stream. mu is held.
func (c *Conn) endCall(err error) {
	b := c.current
	c.current, c.call = nil, NoCall
	switch {
	case b == nil:
		return
	case b.Begun:
		c.last++
		c.pending[int(c.last)%len(c.pending)] = b
		c.pendingSteps += b.steps
	default:
		c.spare = append(c.spare, b)
	}
	if c.fail(err); b.OldestDone && c.failure == nil {
		c.retire(b.oldest)
	}
}

func (c *Conn) batch(t hal.Ticket) *Batch { return c.pending[int(t)%len(c.pending)] }

// Wait implements hal.Conn.
func (c *Conn) Wait(ctx context.Context, t hal.Ticket) error {
	c.mu.Lock()
	c.await(ctx, func() bool { return c.reached(t) || c.failure != nil })
	done, err := t <= c.succeeded, cmp.Or(c.failure, ctx.Err())
	c.mu.Unlock()
	if done {
		return nil
	}
	return c.Report(ctx, err)
}

// reached reports whether batch t is known to have succeeded, asking the device once. mu is held.
func (c *Conn) reached(t hal.Ticket) bool {
	switch {
	case t <= c.succeeded:
		return true
	case c.failure != nil: // an abort completes events, but not their work
		return false
	case t > c.last:
		c.failure = fmt.Errorf("%w: ticket %d was never issued", hal.ErrInvalid, t)
		return false
	}
	var done bool
	if done, c.failure = c.comm.Poll(c.batch(t).Event); done && c.failure == nil {
		c.retire(t)
	}
	return t <= c.succeeded
}

// reap retires the batches that have succeeded. mu is held.
func (c *Conn) reap() {
	if !c.reached(c.last) {
		for c.succeeded+1 < c.last && c.reached(c.succeeded+1) {
			continue
		}
	}
}

// retire makes the batches up to t free for use again. mu is held.
func (c *Conn) retire(t hal.Ticket) {
	for c.succeeded < t {
		c.succeeded++
		b := c.batch(c.succeeded)
		c.pendingSteps -= b.steps
		c.spare = append(c.spare, b)
	}
	c.drained = max(c.drained, t)
}

// Failure returns the first error of the Conn, or nil.
func (c *Conn) Failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// Fail makes the Conn issue nothing more, and take no unfinished batch for a success. It comes before any abort.
func (c *Conn) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(err)
}

func (c *Conn) fail(err error) {
	if c.failure == nil {
		c.failure = err
	}
}

// Report fails the Conn, and returns the error for its caller. The library's report of a lost peer gives way to ccl's.
func (c *Conn) Report(ctx context.Context, err error) error {
	c.Fail(err)
	if lost := c.options.PeerLost; lost != nil && lost(err) {
		return hal.Lost(ctx, -1, err)
	}
	return err
}
