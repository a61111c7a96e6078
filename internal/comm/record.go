package comm

import (
	"errors"
	"os"
	"os/signal"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/rules/matrix"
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

// formOf returns what the recorder keeps of use. A call that Start puts on a stream would run without one too.
func formOf(use Use) (form recorder.Form) {
	if use.Training {
		form |= recorder.Training
	}
	if use.Enqueue && !use.OwnStream {
		form |= recorder.Enqueued
	}
	return form
}

// Trace returns the flight record as it stands.
func (c *Comm) Trace() *trace.File {
	me, target := c.group.Members()[c.Rank()], matrix.TargetOf("", "", c.settings.Settings, c.group)
	f := &trace.File{
		Comm: c.group.ID(), Rank: c.Rank(), Size: c.Size(), WorldRank: me.WorldRank, Backend: c.Backend(), Host: me.Name, PID: os.Getpid(),
		Workload: target.Workload, Scope: target.Scope,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cause := c.health.Cause(); cause != nil && !errors.Is(cause, health.ErrClosed) {
		f.Error = cause.Error()
	}
	for _, other := range c.comms {
		if other != c && f.Elsewhere == nil {
			if call, awaits := other.health.Running(); call != "" {
				f.Elsewhere = &trace.Elsewhere{Comm: other.group.ID(), Call: call, Awaits: awaits}
			}
		}
	}
	f.Job = c.job
	f.Record(&c.health.Recorder)
	return f
}

// saveTrace writes the flight record to the folder for it, if one is set.
func (c *Comm) saveTrace() {
	if c.settings.TraceDir == "" {
		return
	}
	c.supervisor.saving.Lock()
	defer c.supervisor.saving.Unlock()
	f := c.Trace()
	c.mu.Lock()
	if c.supervisor.spared = c.supervisor.savedAt == c.health.Recorder.Added()+1 && c.outlivedPeerLocked(); c.supervisor.spared {
		f.Error = ""
	}
	c.mu.Unlock()
	if path, err := f.Save(c.settings.TraceDir); err != nil {
		c.settings.Logger.Warn("ccl: cannot write the flight record to GOCCL_TRACE_DIR", "rank", f.Rank, "error", err)
	} else {
		c.settings.Logger.Info("ccl: wrote the flight record; read it with ccl trace", "rank", f.Rank, "file", path)
	}
}

// outlivedPeerLocked reports whether another rank broke the communicator, and no call has failed for it.
// That is how one ends that the program leaves open: the first process to exit breaks it on the others.
func (c *Comm) outlivedPeerLocked() bool {
	return !c.supervisor.met && errors.Is(c.health.Cause(), hal.ErrPeer)
}

// meetFailureLocked notes that a call fails, and puts the cause on record if it was left out. It may release the mutex meanwhile.
func (c *Comm) meetFailureLocked() {
	if c.supervisor.met = true; c.supervisor.spared {
		c.mu.Unlock()
		defer c.mu.Lock()
		c.saveTrace()
	}
}

// saveTraceOnRequest saves the record at each GOCCL_TRACE_SIGNAL, and in Close if GOCCL_TRACE_WHEN says so.
func (c *Comm) saveTraceOnRequest() {
	atClose := c.settings.TraceWhen == "close"
	if c.settings.TraceSignal == nil && !atClose {
		return
	}
	signals := make(chan os.Signal, 1)
	if c.settings.TraceSignal != nil {
		signal.Notify(signals, c.settings.TraceSignal)
	}
	c.background.Go(func() {
		defer signal.Stop(signals)
		for {
			select {
			case <-signals:
				c.saveTrace()
			case <-c.untilClose.Done():
				if <-c.stopped; atClose {
					for _, each := range c.unsaved() {
						each.saveTrace()
					}
				}
				return
			}
		}
	})
}

// unsaved lists the communicators whose records are saved when c is closed: c, and the later ones that are idle, since
// a program may leave open those that it derived. One that failed has saved its record, whose time orders the errors.
// That record is replaced only if c is sound and the other has merely outlived a peer.
func (c *Comm) unsaved() (comms []*Comm) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sound := func(c *Comm) bool { return c.health.Cause() == nil || errors.Is(c.health.Cause(), health.ErrClosed) }
	for _, each := range c.comms[slices.Index(c.comms, c):] {
		progress := each.health.Recorder.Added() + 1
		if (each == c || each.idle()) && each.supervisor.savedAt != progress && (sound(each) || sound(c) && each.outlivedPeerLocked()) {
			each.supervisor.savedAt, comms = progress, append(comms, each)
		}
	}
	return comms
}
