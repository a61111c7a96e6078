package comm

import (
	"errors"
	"os"
	"os/signal"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/trace"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Totals returns the sums for each kind of operation so far.
func (c *Comm) Totals() map[hal.Kind]recorder.Total {
	c.mu.Lock()
	defer c.mu.Unlock()
	totals := map[hal.Kind]recorder.Total{}
	for _, kind := range hal.Kinds() {
		totals[kind] = c.health.Recorder.Total(kind)
	}
	return totals
}

// Trace returns the flight record as it stands.
func (c *Comm) Trace() *trace.File {
	f := &trace.File{Comm: c.group.ID(), Rank: c.Rank(), Size: c.Size(), WorldRank: c.WorldRank(c.Rank()), Backend: c.Backend(), PID: os.Getpid()}
	f.Host, _ = os.Hostname() // the record is of use without it
	c.mu.Lock()
	defer c.mu.Unlock()
	if cause := c.health.Cause(); cause != nil && !errors.Is(cause, health.ErrClosed) {
		f.Error = cause.Error()
	}
	f.Record(&c.health.Recorder)
	return f
}

// saveTrace writes the flight record to the folder for it, if one is set.
func (c *Comm) saveTrace() {
	if c.settings.TraceDir == "" {
		return
	}
	f := c.Trace()
	if path, err := f.Save(c.settings.TraceDir); err != nil {
		c.settings.Logger.Warn("ccl: cannot write the flight record to GOCCL_TRACE_DIR", "rank", f.Rank, "error", err)
	} else {
		c.settings.Logger.Info("ccl: wrote the flight record; read it with ccl trace", "rank", f.Rank, "file", path)
	}
}

// saveTraceOnSignal saves the record at each GOCCL_TRACE_SIGNAL, until the communicator is closed.
func (c *Comm) saveTraceOnSignal() {
	if c.settings.TraceSignal == nil {
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, c.settings.TraceSignal)
	c.background.Go(func() {
		defer signal.Stop(signals)
		for {
			select {
			case <-signals:
				c.saveTrace()
			case <-c.untilClose.Done():
				return
			}
		}
	})
}
