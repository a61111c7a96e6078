package comm

import (
	"errors"

	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/config"
)

// interceptLocked shows j to the test hook. That is before the rank enters it, so a stalled rank counts as late.
// It releases the mutex meanwhile.
func (c *Comm) interceptLocked(j *job) {
	c.mu.Unlock()
	defer c.mu.Lock()
	// A stalled rank outlasts its peers' timeout, as a late one would, but not for ever.
	ctx, cancel := Limit(c.ctx, 2*c.settings.Timeout)
	defer cancel()
	switch err := c.settings.Intercept(ctx, c.WorldRank(c.Rank()), j.Ops); {
	case errors.Is(err, config.ErrDie):
		c.update(func() {
			for _, related := range c.comms {
				related.health.Close(health.Classify(err))
				related.actLocked()
			}
		})
		c.group.Kill()
	case err != nil:
		c.update(func() { c.health.Failed(err) })
	}
}
