package comm

import (
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule/msccl"
)

// loadSchedules proves the files of GOCCL_SCHEDULES.
func (p *Setup) loadSchedules() (err error) {
	s := p.Settings
	if p.schedules, p.scheduleSummary, err = msccl.Load(s.Schedules); err != nil {
		return fmt.Errorf("%w: GOCCL_SCHEDULES: %w", hal.ErrInvalid, err)
	}
	if p.schedules != nil && p.Backend.Name() != fakeName {
		s.Logger.Warn("ccl: this backend's library runs the collectives and ignores GOCCL_SCHEDULES; "+
			"the files serve only the calls that ccl's own engine runs on the host", "backend", p.Backend.Name())
	}
	return nil
}

// ScheduleCalls returns how many calls each of the users' schedules has run.
func (c *Comm) ScheduleCalls() map[string]int64 { return c.group.ScheduleCalls() }
