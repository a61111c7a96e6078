package comm

import (
	"context"
	"fmt"
	"slices"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/comm/order"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// queue is one communicator's jobs.
type queue struct {
	issued  uint64 // collectives so far, refused ones included
	calling bool   // a goroutine is inside a blocking call
	own     job    // the job of that call
	running *job   // begun and not yet finished
	claimed *Work  // an unlabelled collective, while the goroutine that started it waits for it
	raced   bool   // a race has broken the communicator, so not even a call that completes has a result
	jobs    jobList
	spare   []*job
	serving bool // the goroutine that runs the jobs has been started

	// See fork.go.
	within    []inner              // the communicators on other branches whose ranks are all in this one
	elsewhere uint64               // collectives so far on those that this one is within
	unsure    bool                 // one of those has failed, so ranks may have counted differently
	messages  map[order.Key]uint64 // issued so far in each direction
}

func (q *queue) idle() bool { return q.running == nil && q.jobs.empty() }

var (
	errNilContext = fmt.Errorf("%w: the context is nil", hal.ErrInvalid)
	errConcurrent = fmt.Errorf("%w: another goroutine is inside a blocking call on this communicator; %s", hal.ErrInvalid, advice)
	errRace       = fmt.Errorf("%w: another goroutine is waiting for a collective of its own, and ranks might order the two differently; %s. "+
		"If the order is sure, give the calls labels with LabelCalls", hal.ErrInvalid, advice)
)

const advice = "make all calls from one goroutine, as package serve does for requests, or use Fork for traffic that is to overlap"

// Use is the circumstances of a call. The caller sets only Training, OnHost and Engine.
type Use = lower.Use

// Do runs requests as one batch and returns when they are complete.
func (c *Comm) Do(ctx context.Context, requests []call.Request, use Use) error {
	return c.do(ctx, requests, use, nil)
}

// special makes a barrier another kind of call.
type special struct {
	mark int                         // its Peer
	idle bool                        // see health.Call
	then func(context.Context) error // see job
}

var oneBarrier = []call.Request{{Kind: hal.Barrier}}

func (c *Comm) refuseBarrier(why error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refuseLocked(oneBarrier, why)
}

func (c *Comm) do(ctx context.Context, requests []call.Request, use Use, s *special) error {
	c.mu.Lock()
	if c.calling {
		err := c.refuseLocked(requests, errConcurrent)
		if ctx != nil && marksOf(ctx).label == "" && c.own.unlabelledCollective() {
			c.failRacedLocked(requests)
		}
		c.mu.Unlock()
		return err
	}
	c.calling = true
	j := &c.own
	err := c.admitLocked(ctx, j, requests, use)
	if err == nil {
		if s != nil {
			if j.Ops[0].Peer, j.Idle, j.then = s.mark, s.idle, s.then; s.idle {
				j.limit = 0
			}
		}
		if c.mayRunLocked(j) && c.jobs.empty() {
			err = c.runLocked(j)
		} else {
			work := new(Work).init(c)
			c.pushLocked(j, work)
			err = work.awaitLocked()
		}
	}
	c.calling = false
	c.mu.Unlock()
	return err
}

// Start runs requests in the background, and reports to work.
func (c *Comm) Start(ctx context.Context, requests []call.Request, use Use, work *Work) {
	work.init(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	launch := c.mayLaunchLocked(requests, use)
	use.Enqueue, use.OwnStream = launch, launch
	j := c.newJobLocked()
	switch err := c.admitLocked(ctx, j, requests, use); {
	case err != nil:
		c.spare = append(c.spare, j)
		work.finishLocked(err)
	case launch:
		c.branch.launched, c.branch.launcher = c.branch.launched+1, c
		c.submitLocked(j, 0, work)
	default:
		c.pushLocked(j, work)
	}
}

// Enqueue returns once requests are on stream, and reports their completion to work.
// A backend without streams runs them as Start does.
func (c *Comm) Enqueue(ctx context.Context, stream hal.Stream, requests []call.Request, use Use, work *Work) error {
	work.init(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkStreamLocked(stream); err != nil {
		return c.refuseLocked(requests, health.Classify(err))
	}
	j := c.newJobLocked()
	use.Enqueue = true
	if err := c.admitLocked(ctx, j, requests, use); err != nil {
		c.spare = append(c.spare, j)
		return err
	}
	accepted := c.health.Usable()
	if c.chain.Streams {
		accepted = c.submitLocked(j, stream, work)
	} else {
		c.pushLocked(j, work)
	}
	if !accepted {
		return work.awaitLocked()
	}
	return nil
}

// submitLocked queues j, waits for its turn, puts it on stream, and reports whether that succeeded. It releases the
// mutex meanwhile. The serving goroutine may already be comparing j then: the library can block while it connects to
// a rank that is waiting for that, or that has made another call.
func (c *Comm) submitLocked(j *job, stream hal.Stream, work *Work) (ok bool) {
	j.state = awaitingTurn
	c.pushLocked(j, work)
	for !c.mayRunLocked(j) && c.health.Usable() {
		c.changed.Wait()
	}
	if j.state = submitting; c.health.Usable() {
		c.changed.Broadcast()
		c.mu.Unlock()
		ticket, err := c.chain.Enqueue(c.ctx, stream, j.Ops, j.use)
		c.mu.Lock()
		if j.ticket, ok = ticket, err == nil; !ok {
			c.health.Failed(err)
			c.actLocked()
		}
	}
	j.state = submitted
	c.branch.yieldTurnLocked(j)
	c.changed.Broadcast()
	return ok
}

// Check returns the verdict on requests.
func (c *Comm) Check(requests []call.Request, use Use) (caps.Verdict, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkLocked(requests, use)
}

func (c *Comm) checkLocked(requests []call.Request, use Use) (caps.Verdict, error) {
	if c.closed {
		return caps.Unsupported, health.ErrClosed
	}
	j := c.newJobLocked()
	defer func() {
		j.forget()
		c.spare = append(c.spare, j)
	}()
	if err := j.build(requests, use); err != nil {
		return caps.Unsupported, err
	}
	return c.chain.Check(j.Ops, use)
}

func (c *Comm) newJobLocked() *job {
	if n := len(c.spare); n > 0 {
		j := c.spare[n-1]
		c.spare = c.spare[:n-1]
		return j
	}
	return new(job).init(c)
}

// admitLocked makes j the next job and asks for its turn, or says why not.
func (c *Comm) admitLocked(ctx context.Context, j *job, requests []call.Request, use Use) error {
	if !c.health.Usable() || ctx == nil {
		return c.refuseLocked(requests, errNilContext)
	}
	marks := marksOf(ctx)
	j.Label, j.OnHost, j.Idle, j.limit, j.use = marks.label, use.Engine, false, marks.limitOr(c.settings.Timeout), use
	err := j.build(requests, use)
	if err == nil && !use.Engine {
		c.health.Recorder.Note(j.Ops, formOf(use))
	}
	if err == nil && (c.chain.Lowered || use.Enqueue) {
		_, err = c.chain.Check(j.Ops, use)
	}
	if err == nil && j != &c.own && c.racesLocked(j) {
		j.forget()
		defer c.failRacedLocked(requests)
		return c.refuseLocked(requests, errRace)
	}
	if err != nil {
		j.forget()
		return c.refuseLocked(requests, err)
	}
	if j.ctx, j.Context = ctx, ctx.Done(); j.Context != nil {
		j.watch = c.watchLocked(ctx, j.Context)
	}
	if c.settings.Intercept != nil {
		c.interceptLocked(j)
	}
	for i := j.Messages; i < len(j.Ops); i++ {
		c.issued++
		j.Ops[i].Seq = uint32(c.issued)
	}
	j.Last = c.issued
	j.Elsewhere, j.ElsewhereFailed = c.elsewhere, c.unsure
	label := marks.hash + uint32(c.elsewhere)
	if use.Engine {
		label = ^label // so that it pairs with no call that goes to the backend
	}
	for i := 0; label != 0 && i < len(j.Ops); i++ {
		j.Ops[i].Label = label
	}
	if c.forked {
		c.countLocked(len(j.Ops) - j.Messages)
		c.trackLocked(j)
	}
	c.branch.requestTurnLocked(j)
	return nil
}

// racesLocked reports whether j comes from one goroutine while another waits for a collective that it issued itself.
// Nothing then shows that all ranks issue the two in one order, as when each is a handler's.
func (c *Comm) racesLocked(j *job) bool {
	return j.unlabelledCollective() &&
		(c.calling && c.own.unlabelledCollective() || c.claimed != nil && c.claimed.starter != goroutine())
}

// failRacedLocked breaks the communicator after requests have lost a race. They may have won it on another rank, which
// would then combine their data with that of the winner here.
func (c *Comm) failRacedLocked(requests []call.Request) {
	hasData := func(r call.Request) bool { return r.Kind != hal.Barrier && !r.Kind.PointToPoint() }
	if c.Size() > 1 && c.health.Usable() && slices.ContainsFunc(requests, hasData) {
		c.raced = true
		c.health.Failed(&hal.PeerError{Err: hal.ErrMismatch, Text: fmt.Sprintf(
			"two goroutines of rank %d issued collectives at once, so the other ranks' data might belong to another request; %s", c.Rank(), advice)})
		c.actLocked()
	}
}

// refuseLocked returns why, or the error of a broken communicator. It gives refused collectives their numbers, so that
// the next cannot pair with one that others are in.
func (c *Comm) refuseLocked(requests []call.Request, why error) error {
	if c.countLocked(call.Collectives(requests)); !c.health.Usable() {
		if c.awaitSettledLocked(); c.closed || !c.idle() {
			return c.health.Aborted()
		}
		return c.errLocked(nil)
	}
	for i := range requests {
		if kind := requests[i].Kind; !kind.PointToPoint() {
			c.issued++
			c.health.Recorder.Refuse(kind, c.issued, recorder.Now())
		}
	}
	return why
}
