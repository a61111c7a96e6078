package ccl

// ScheduleCalls returns, for the path of each file of [WithSchedules], how many of this communicator's calls it has run.
func (c *Comm) ScheduleCalls() map[string]int64 {
	if c.absent() {
		return nil
	}
	return c.c.ScheduleCalls()
}
