package comm

import (
	"errors"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/engine"
)

// perform takes a job to the backend and waits for it. The mutex is not held.
func (c *Comm) perform(j *job) error {
	var err error
	switch {
	case c.lowered == nil:
		_, err = c.conn.Submit(c.life, 0, j.Ops)
	case c.checker != nil:
		err = c.compareAndMove(j)
	case j.then == nil:
		err = c.move(j, j.Ops, engine.Agreement{})
	}
	switch {
	case err != nil:
		return err
	case j.state == submitted:
		return c.lowered.Wait(c.life, j.ticket)
	case j.then != nil:
		return j.then(c.life)
	}
	return nil
}

// move has the backend do ops, unless they are on a stream already.
func (c *Comm) move(j *job, ops []hal.Op, accord engine.Agreement) error {
	if j.state == submitted {
		return nil
	}
	use := j.use
	use.AllStaged, use.Longest = accord.Unanimous, accord.Longest
	return c.lowered.Do(c.life, ops, use)
}

// stages reports whether op reaches the device only through staging.
func (c *Comm) stages(j *job, op *hal.Op) bool {
	return c.streams && !j.use.Enqueue && op.Dst.Addr == 0 && op.Src.Addr == 0
}

// compareAndMove lets the backend see each operation only after the ranks have agreed on it. Collectives go one
// at a time, since another rank may not enter the second before the first is complete. A job that is on a stream
// already is still compared, as other ranks may be waiting for that.
func (c *Comm) compareAndMove(j *job) error {
	if messages := j.Ops[:j.Messages]; len(messages) > 0 {
		accord, err := c.checker.Announce(c.life, messages, c.stages(j, &messages[0]))
		if err == nil {
			err = c.move(j, messages, accord)
		}
		if err != nil {
			return err
		}
	}
	for i := j.Messages; i < len(j.Ops); i++ {
		accord, err := c.checker.Agree(c.life, &j.Ops[i], c.stages(j, &j.Ops[i]))
		if err != nil || j.then != nil {
			return err
		}
		if err := c.move(j, j.Ops[i:i+1], accord); err != nil {
			return err
		}
	}
	return nil
}

// intercept shows j to the test hook before the rank enters it. The mutex is held on entry and on return.
func (c *Comm) intercept(j *job) {
	// A stalled rank outlasts its peers' timeout, as a late one would, but not for ever.
	ctx, cancel := Limit(c.life, 2*c.settings.Timeout)
	defer cancel()
	c.mu.Unlock()
	err := c.settings.Intercept(ctx, c.worldRank, j.Ops)
	c.mu.Lock()
	if !errors.Is(err, config.ErrDie) {
		if err != nil {
			c.failLocked(err)
		}
		return
	}
	for _, member := range c.members {
		member.breakLocked(classify(err), toldByLeaving)
	}
	c.mu.Unlock()
	c.group.Kill()
	c.mu.Lock()
}
