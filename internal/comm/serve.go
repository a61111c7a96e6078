package comm

import "github.com/ccl/ccl/internal/trace/recorder"

// The mutex is held on entry to these functions and on their return, but for serve, which takes it.

// queue hands j to the serving goroutine.
func (c *Comm) queue(j *job, work *Work) {
	j.work = work
	c.jobs.push(j)
	c.wakeServer()
}

func (c *Comm) wakeServer() {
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
	for c.failure.cause == nil || !c.jobs.empty() {
		if c.jobs.empty() || !c.ready(c.jobs.all()[0]) {
			c.changed.Wait()
			continue
		}
		j := c.jobs.all()[0]
		work := j.work
		if j.state == toSubmit && c.failure.cause == nil {
			j.state, j.start = submitting, recorder.Now()
			c.submit(j)
		}
		err := c.run(j)
		c.jobs.remove(j)
		if j != &c.own {
			c.spare = append(c.spare, j)
		}
		work.finish(err)
		c.changed.Broadcast()
	}
	c.serving = false
	c.changed.Broadcast()
}

func (c *Comm) ready(j *job) bool {
	return c.running == nil && j.state != submitting && (j.hasTurn || j.state == submitted || c.failure.cause != nil)
}

// submit puts j on its stream and passes the turn on. Its completion is then awaited like any job's.
func (c *Comm) submit(j *job) {
	if c.failure.cause == nil {
		c.mu.Unlock()
		var err error
		j.ticket, err = c.lowered.Enqueue(c.life, j.stream, j.Ops, j.use)
		c.mu.Lock()
		if j.work.onStream = err == nil; err != nil {
			c.failure.unfinished = true
			c.failLocked(err)
		}
	}
	j.state = submitted
	c.yieldTurn(j)
	c.changed.Broadcast()
}

// run performs j, unless the communicator is broken, and finishes it.
func (c *Comm) run(j *job) error {
	c.running, j.start, j.recorded = j, recorder.Now(), c.recorder.Added()
	begun := c.failure.cause == nil
	c.ledger.enter(j, &c.recorder, begun)
	if len(c.ledger.departed) > 0 {
		c.checkDepartures()
	}
	err := errStopped
	if c.failure.cause == nil {
		c.mu.Unlock()
		err = c.perform(j)
		c.mu.Lock()
	}

	// A result that is complete stands, whatever has happened to other ranks meanwhile.
	state := recorder.Done
	if !begun {
		state = recorder.Skipped
	} else if err != nil || c.failure.cause != nil && gaveUp(c.failure.cause) {
		state = recorder.Failed
	}
	c.recorder.End(j.recorded, j.Ops, state, j.start, recorder.Now())
	if state == recorder.Done {
		c.complete(j)
	} else {
		c.failure.unfinished = c.failure.unfinished || begun || j.state == submitted
		c.failLocked(err)
		if c.failure.call == "" {
			c.failure.call = j.describe()
		}
		err = c.explain(j.ctx, j)
	}

	if j.watch != nil {
		j.watch.users--
	}
	if j.state != submitted {
		c.yieldTurn(j)
	}
	j.Forget()
	j.ctx, j.watch, j.then, j.work, j.state, c.running = nil, nil, nil, nil, notOnStream, nil
	c.changed.Broadcast()
	return err
}
