package ccl

import (
	"io"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// OpStats sums up one rank's calls of one operation on one communicator.
// A batch counts as its operations, which share its time evenly. Split counts as a barrier.
type OpStats struct {
	Op       string        // in lower case, such as "allreduce"
	Calls    uint64        // that succeeded; the fields below Failures cover only these
	Failures uint64        // not counting those that were refused
	Bytes    uint64        // in each call's larger buffer
	BusBytes uint64        // Bytes scaled as nccl-tests does, to what the busiest link must carry
	Time     time.Duration // from each call's turn until its end, waiting for other ranks included
	Longest  time.Duration // of one call
}

// Latency returns the mean time of a call, or 0 if there was none.
func (s OpStats) Latency() time.Duration { return s.Time / time.Duration(max(s.Calls, 1)) }

// BusBandwidth returns BusBytes per second of Time, or 0 if there was no call.
func (s OpStats) BusBandwidth() float64 { return float64(s.BusBytes) / max(s.Time, 1).Seconds() }

// Stats returns the totals so far of each operation that has been called, in a fixed order.
// It works during a call, and on a broken or closed communicator. Package cclprom exports them to Prometheus.
func (c *Comm) Stats() []OpStats {
	if c.absent() {
		return nil
	}
	var stats []OpStats
	totals := c.c.Totals()
	for _, kind := range hal.Kinds() {
		if t := totals[kind]; t.Calls+t.Failures > 0 {
			stats = append(stats, OpStats{
				Op: kind.String(), Calls: t.Calls, Failures: t.Failures, Bytes: t.Bytes,
				BusBytes: uint64(float64(t.Bytes) * recorder.BusFactor(kind, c.Size())), Time: t.Time, Longest: t.Longest,
			})
		}
	}
	return stats
}

// WriteTrace writes this rank's flight record, its latest 512 operations, as a file for the command "ccl trace".
// It works during a call, and on a broken or closed communicator. See also [WithTraceDir].
func (c *Comm) WriteTrace(w io.Writer) error {
	switch {
	case c.absent():
		return errAbsent("WriteTrace")
	case w == nil:
		return invalid("WriteTrace", "the writer is nil")
	}
	return c.wrap("WriteTrace", c.c.Trace().Write(w))
}

// ScheduleCalls returns, for the path of each file of [WithSchedules], how many of this communicator's calls it has run.
func (c *Comm) ScheduleCalls() map[string]int64 {
	if c.absent() {
		return nil
	}
	return c.c.ScheduleCalls()
}
