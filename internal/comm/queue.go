package comm

import (
	"context"
	"fmt"
	"time"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// job is a call from the moment it is accepted until it has finished.
type job struct {
	call.List
	ctx     context.Context
	watch   *watch // on ctx; nil if that cannot end
	use     lower.Use
	last    uint64                      // the number of its last collective
	then    func(context.Context) error // the rest of a Split
	work    *Work                       // nil for a blocking call that its own goroutine performs
	hasTurn bool

	stream hal.Stream
	ticket hal.Ticket
	state  streamState

	start    time.Duration
	recorded uint64 // the position of its first entry
}

// streamState is how far a job has got that goes on a caller's stream.
type streamState uint8

const (
	notOnStream streamState = iota
	toSubmit                // the serving goroutine will put it there
	submitting              // some goroutine is doing so
	submitted
)

var (
	errNilContext = fmt.Errorf("%w: the context is nil", hal.ErrInvalid)
	errConcurrent = fmt.Errorf("%w: another goroutine is inside a blocking call on this communicator; use Start, or one goroutine", hal.ErrInvalid)
)

// Do runs requests as one batch and returns when they are complete.
func (c *Comm) Do(ctx context.Context, requests []call.Request) error {
	return c.block(ctx, requests, nil)
}

func (c *Comm) block(ctx context.Context, requests []call.Request, then func(context.Context) error) error {
	c.mu.Lock()
	if c.calling {
		err := errConcurrent
		if c.failure.cause != nil {
			err = c.explain(ctx, nil)
		} else {
			c.refuse(requests)
		}
		c.mu.Unlock()
		return err
	}
	c.calling = true
	j := &c.own
	err := c.admit(ctx, j, requests, false)
	if err == nil {
		j.then = then
		if then != nil {
			j.Ops[0].Peer = call.SplitMark
		}
		c.requestTurn(j)
		if j.hasTurn && c.jobs.empty() {
			err = c.run(j)
		} else {
			work := &Work{comm: c}
			c.queue(j, work)
			err = work.await()
		}
	}
	c.calling = false
	c.mu.Unlock()
	return err
}

// Start runs requests in the background, and reports to work.
func (c *Comm) Start(ctx context.Context, requests []call.Request, work *Work) {
	work.comm = c
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.newJob()
	if err := c.admit(ctx, j, requests, false); err != nil {
		c.spare = append(c.spare, j)
		work.finish(err)
		return
	}
	c.requestTurn(j)
	c.queue(j, work)
}

// Enqueue returns once requests are on stream, and reports their completion to work.
// A backend without streams runs them as Start does.
func (c *Comm) Enqueue(ctx context.Context, stream hal.Stream, requests []call.Request, work *Work) error {
	work.comm = c
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.newJob()
	if err := c.admit(ctx, j, requests, true); err != nil {
		c.spare = append(c.spare, j)
		return err
	}
	c.requestTurn(j)
	if !c.streams {
		if c.queue(j, work); c.failure.cause != nil {
			return work.await()
		}
		return nil
	}
	j.stream, j.state = stream, toSubmit
	if j.hasTurn {
		j.state, j.work, j.start = submitting, work, recorder.Now()
		c.jobs.push(j)
		c.submit(j)
		c.wakeServer()
	} else {
		c.queue(j, work)
	}
	for !work.onStream && !work.finished {
		c.changed.Wait()
	}
	return work.err
}

// Check returns the verdict on requests.
func (c *Comm) Check(requests []call.Request) (caps.Verdict, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return caps.Unsupported, errClosed
	}
	j := c.newJob()
	defer func() {
		j.Forget()
		c.spare = append(c.spare, j)
	}()
	if err := j.Build(requests, &c.at); err != nil {
		return caps.Unsupported, err
	}
	if c.lowered == nil {
		return caps.Native, nil
	}
	return c.lowered.Check(j.Ops, lower.Use{})
}

func (c *Comm) newJob() *job {
	if n := len(c.spare); n > 0 {
		j := c.spare[n-1]
		c.spare = c.spare[:n-1]
		return j
	}
	return new(job)
}

// admit makes j the next job, or says why not. Here and below, the mutex is held on entry and on return.
func (c *Comm) admit(ctx context.Context, j *job, requests []call.Request, enqueue bool) error {
	if c.failure.cause != nil {
		return c.explain(ctx, nil)
	}
	if err := c.accept(ctx, j, requests, enqueue); err != nil {
		j.Forget()
		c.refuse(requests)
		return err
	}
	if done := ctx.Done(); done != nil {
		j.watch = c.watch(ctx, done)
	}
	if c.settings.Intercept != nil {
		c.intercept(j)
	}
	for i := j.Messages; i < len(j.Ops); i++ {
		c.issued++
		j.Ops[i].Seq = uint32(c.issued)
	}
	j.ctx, j.last = ctx, c.issued
	return nil
}

// refuse gives refused collectives their numbers, so that the next cannot pair with one that others are in.
func (c *Comm) refuse(requests []call.Request) {
	for i := range requests {
		if kind := requests[i].Kind; !kind.PointToPoint() {
			c.issued++
			c.recorder.Refuse(kind, c.issued, recorder.Now())
		}
	}
}

func (c *Comm) accept(ctx context.Context, j *job, requests []call.Request, enqueue bool) error {
	if ctx == nil {
		return errNilContext
	}
	err := j.Build(requests, &c.at)
	if err == nil && enqueue {
		err = j.OnDevice()
	}
	if err == nil && c.lowered != nil {
		j.use = lower.Use{Training: config.IsTraining(ctx), Enqueue: enqueue}
		_, err = c.lowered.Check(j.Ops, j.use)
	}
	return err
}
