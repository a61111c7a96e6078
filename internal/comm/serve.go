package comm

import (
	"runtime"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// pushLocked hands j to the serving goroutine.
func (c *Comm) pushLocked(j *job, work *Work) {
	if j.work = work; j.unlabelledCollective() {
		work.starter = goroutine()
	}
	c.jobs.push(j)
	if !c.serving {
		c.serving = true
		go c.serve()
	}
	c.changed.Broadcast()
}

// serve runs the queued jobs in order, until the communicator is broken and has none left.
func (c *Comm) serve() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for streaming := false; c.health.Usable() || !c.jobs.empty(); {
		j := c.jobs.first()
		if streaming && (j == nil || j.state == submitting) {
			streaming = false
			c.lingerLocked()
			continue
		}
		if j == nil || !c.readyLocked(j) {
			c.changed.Wait()
			continue
		}
		work := j.work
		streaming = j.state != notOnStream
		err := c.runLocked(j)
		c.jobs.remove(j)
		if j != &c.own {
			c.spare = append(c.spare, j)
		}
		work.finishLocked(err)
	}
	c.serving = false
	c.changed.Broadcast()
}

// lingerYields last some tens of microseconds.
const lingerYields = 256

// lingerLocked lets calls of Enqueue gather for a moment, unless somebody awaits a result. Waking this goroutine for each
// would cost its caller as much as the library's own call. It releases the mutex meanwhile.
func (c *Comm) lingerLocked() {
	c.awaited.Store(false)
	c.mu.Unlock()
	defer c.mu.Lock()
	for i := 0; i < lingerYields && !c.awaited.Load(); i++ {
		runtime.Gosched()
	}
}

func (c *Comm) readyLocked(j *job) bool {
	return c.running == nil && j.state != awaitingTurn && (c.mayRunLocked(j) || j.state != notOnStream || !c.health.Usable())
}

// runLocked performs j, unless the communicator is broken, and finishes it. It releases the mutex meanwhile.
func (c *Comm) runLocked(j *job) (err error) {
	c.running, j.Start = j, recorder.Now()
	begun := c.health.Enter(&j.Call)
	c.actLocked()
	performed := c.health.Usable()
	if onStream := j.state != notOnStream; performed {
		if j.limit > 0 && j.limit/2 < c.supervisor.period {
			c.supervisor.tickIn(j.limit / 2)
		}
		c.mu.Unlock()
		err = c.perform(j, onStream)
		c.mu.Lock()
	}
	if j.state != notOnStream {
		performed, err = c.awaitStreamLocked(j, err)
	}

	now := recorder.Now()
	if performed = performed && err == nil; performed && c.supervisor.mayHavePaused(now) {
		c.checkPauseLocked()
	}
	if !performed || c.raced || !c.health.Complete(now) {
		if begun {
			c.health.Stop(err, c.expired(j, now-j.Start), now)
		}
		if begun || j.state == submitted {
			c.holdLocked()
		}
		c.actLocked()
		c.awaitSettledLocked()
		err = c.errLocked(&j.Call)
	} else if c.failedSinceCall {
		c.recoverLocked()
	}
	c.actLocked()

	if j.watch != nil {
		c.contexts.release(j.watch)
	}
	if j.state == notOnStream {
		c.branch.yieldTurnLocked(j)
	} else if j.use.OwnStream {
		c.branch.finishLaunchLocked()
	}
	if len(j.keys) > 0 {
		c.setup.order.Finish(j.keys)
		j.keys = j.keys[:0]
	}
	j.forget()
	j.ctx, j.watch, j.then, j.work, j.state, c.running = nil, nil, nil, nil, notOnStream, nil
	if !c.jobs.empty() || !c.health.Usable() {
		c.changed.Broadcast()
	}
	return err
}

// perform takes a job to the executor. Where calls are compared, its collectives are entered only after its messages.
func (c *Comm) perform(j *job, onStream bool) error {
	ops := j.Ops
	if j.Messages > 0 && j.Messages < len(ops) {
		if c.chain.Compared {
			if err := c.execute(j, ops[:j.Messages], onStream); err != nil {
				return err
			}
			ops = ops[j.Messages:]
		}
		c.update(c.health.EnterCollectives)
	}
	return c.execute(j, ops, onStream)
}

// execute runs some of j's operations. Those that go on a stream, and the opening of a Split, are only compared.
func (c *Comm) execute(j *job, ops []hal.Op, onStream bool) error {
	if !onStream && j.then == nil {
		return c.chain.Do(c.ctx, ops, j.use)
	}
	if err := c.chain.Compare(c.ctx, ops); err != nil || onStream {
		return err
	}
	return j.then(c.ctx)
}

// awaitStreamLocked waits for Enqueue to let go of j, and then for the device, unless the communicator is broken.
// compared is the comparison's error. It releases the mutex meanwhile.
func (c *Comm) awaitStreamLocked(j *job, compared error) (waited bool, err error) {
	if compared != nil {
		c.health.Failed(compared)
		c.actLocked()
	}
	for j.state != submitted {
		c.changed.Wait()
	}
	if !c.health.Usable() {
		return false, nil
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return true, c.chain.Wait(c.ctx, j.ticket)
}

// awaitSettledLocked is for a call that fails. It waits until the cause is settled and on record.
func (c *Comm) awaitSettledLocked() {
	for !c.health.Settled() {
		c.changed.Wait()
	}
	c.meetFailureLocked()
}

// errLocked returns the error for a call, which may be nil, once the failure is settled.
func (c *Comm) errLocked(call *health.Call) error {
	err := c.health.Err(call)
	c.doubtCountsLocked()
	c.shareOriginLocked(c.health.Origin()) // other calls may have completed since the report
	if culprits := c.health.Culprits(); culprits != nil {
		c.blamed = culprits
	}
	return err
}
