//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// CANN's only abort is aclrtDeviceTaskAbort. It drops all of the process's work on one NPU, and HCCL's hook in it
// suspends every communicator of the process, on any NPU. HcclCommResume resets links and counters that the peers
// share, so all ranks of a communicator would have to abort and resume together. An abort therefore breaks them all.

const (
	// finishTime is how long work gets to end by itself, as that of a cancelled call does if all ranks had entered it.
	finishTime = 100 * time.Millisecond
	// quietTime is how long the usable communicators must have been idle, so that one between two calls counts as
	// running.
	quietTime = time.Second
	// abortTimeout limits aclrtDeviceTaskAbort.
	abortTimeout = 30 * time.Second
)

var errOthersRunning = errors.New("that would break the process's other communicators, and some are in use; " +
	"let them finish, or set GOCCL_ABORT_DEVICE=on")

// process lists the conns that have an HCCL communicator or are making one. Its mutex is held throughout an abort,
// and is taken before a conn's or a device's.
var process = struct {
	sync.Mutex
	conns map[*conn]struct{}
}{conns: map[*conn]struct{}{}}

// enterProcess begins the calls that make and destroy the communicator, during which HCCL's hook must not walk through
// it. It waits for an abort that is under way, and no other starts during a Linking call.
func (c *conn) enterProcess() {
	process.Lock()
	defer process.Unlock()
	process.conns[c] = struct{}{}
}

func (c *conn) leaveProcess() {
	process.Lock()
	defer process.Unlock()
	delete(process.conns, c)
}

// hasCommunicator reports whether the process has one on this NPU.
func (d *device) hasCommunicator() bool {
	process.Lock()
	defer process.Unlock()
	for c := range process.conns {
		if c.device.c.ordinal == d.c.ordinal {
			return true
		}
	}
	return false
}

func (l *library) canAbort(product string) bool {
	return cann.HasAbortAndSplit(product) && l.has["aclrtDeviceTaskAbort"]
}

func (c *conn) canAbort() bool { return c.device.lib.canAbort(c.chip) }

// abortableConn is a conn on a chip that can abort.
type abortableConn struct{ *conn }

// Abort implements hal.Aborter. If it fails, Close tries again.
func (c abortableConn) Abort() error { return c.Stop() }

// abortLeftovers is called before a communicator is made, which a later abort would break. If Shrink is making it,
// unfinished work may be waiting for the lost rank, so it gets a moment to end or be given up.
func abortLeftovers(ctx context.Context, cfg hal.Config) {
	attempt := abortAttempt{force: cfg.AbortDevice}
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	start := time.Now()
	_ = poll.Until(ctx, func() bool { // the communicator is made regardless
		return ctx.Err() != nil || attempt.try() == nil && (cfg.World || !attempt.moreMayBreak || time.Since(start) > quietTime)
	})
}

// abortAttempt stops the leftovers of all broken communicators, as soon as it may.
type abortAttempt struct {
	force        bool                 // also under communicators that are in use
	seen         map[*conn]hal.Ticket // each usable one's last batch, at the previous try
	quietSince   time.Time
	moreMayBreak bool  // a usable one has unfinished work
	failure      error // of the abort itself, which is not repeated
}

// try returns nil if there are no leftovers or it has aborted them, and otherwise why not.
func (a *abortAttempt) try() error {
	if a.failure != nil {
		return a.failure
	}
	process.Lock()
	defer process.Unlock()
	conns := map[*conn]accel.Held{}
	for c := range process.conns {
		conns[c] = c.Hold()
	}
	npus, culprit, err := a.decide(conns)
	var cause error
	if len(npus) > 0 {
		cause = fmt.Errorf("%w: the work of the broken communicator %s was aborted, which on Ascend ends every "+
			"communicator of the process; Shrink makes a new one", hal.ErrBackend, culprit)
	}
	for _, held := range conns {
		held.Release(cause)
	}
	if cause == nil {
		return err
	}

	var breaking sync.WaitGroup
	for c, held := range conns {
		if c.breakComm != nil && !held.Closed {
			breaking.Go(func() { c.breakComm(cause) })
		}
	}
	breaking.Wait()
	for _, d := range npus {
		if a.failure = d.abort(conns); a.failure != nil {
			break
		}
	}
	return a.failure
}

// decide returns a device for each NPU to abort now, and the name of a communicator that needs it.
// All mutexes but the devices' are held.
func (a *abortAttempt) decide(conns map[*conn]accel.Held) (npus map[C.int32_t]*device, culprit string, refusal error) {
	npus = map[C.int32_t]*device{}
	stuck, seen := map[C.cann_handle]bool{}, map[*conn]hal.Ticket{}
	a.moreMayBreak = false
	var anyRunning, anyLinking, active bool
	for c, held := range conns {
		anyLinking = anyLinking || held.Call == accel.Linking
		switch unfinished := len(held.Unfinished) > 0; {
		case held.Closed:
		case !held.Failed:
			last, known := a.seen[c]
			anyRunning = anyRunning || held.Call != accel.NoCall || unfinished
			a.moreMayBreak = a.moreMayBreak || unfinished && c.canAbort()
			seen[c], active = held.Last, active || !known || last != held.Last
		case c.canAbort():
			for _, s := range held.Unfinished {
				stuck[c.device.resolve(s)] = true
			}
			if held.Call == accel.Queuing || unfinished {
				npus[c.device.c.ordinal], culprit = c.device, c.name
			}
		}
	}
	if a.seen == nil || !a.force && (active || anyRunning) {
		a.quietSince = time.Now()
	}
	a.seen = seen
	switch {
	case len(npus) == 0:
		return nil, "", nil
	case anyLinking:
		return nil, "", errors.New("a call of this process is waiting inside HCCL for a peer, for up to HCCL_CONNECT_TIMEOUT and 20 s")
	case time.Since(a.quietSince) < finishTime, len(seen) > 0 && time.Since(a.quietSince) < quietTime:
		return nil, "", errOthersRunning
	}
	for c := range process.conns {
		if !a.force && npus[c.device.c.ordinal] != nil && c.device.isCopying(stuck) {
			return nil, "", errors.New("a copy is running on the NPU; let it finish, or set GOCCL_ABORT_DEVICE=on")
		}
	}
	return npus, culprit, nil
}

// isCopying reports whether a copy is running on any stream but those that are stuck.
func (d *device) isCopying(stuck map[C.cann_handle]bool) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for s, copies := range d.streams {
		if !stuck[C.cann_handle(s)] && copies.completed.Load() != copies.queued.Load() {
			if idle, err := d.pollStream(C.cann_handle(s)); !idle && err == nil {
				return true
			}
		}
	}
	return false
}

// abort drops the work on d's NPU. conns are as they were before that. process's mutex is held.
func (d *device) abort(conns map[*conn]accel.Held) error {
	devices := map[*device]bool{}
	for c := range process.conns {
		if c.device.c.ordinal == d.c.ordinal {
			devices[c.device] = true
		}
	}
	for user := range devices {
		user.mu.Lock()
		for s, copies := range user.streams {
			if idle, _ := user.pollStream(C.cann_handle(s)); !idle && copies.completed.Load() != copies.queued.Load() {
				copies.dropped.Store(true)
			}
		}
	}
	err := check(C.cann_abort_device(d.c, C.uint32_t(abortTimeout.Milliseconds())))
	for user := range devices {
		user.mu.Unlock()
	}
	for c, held := range conns {
		if err == nil && devices[c.device] {
			held.Dropped()
		}
	}
	return err
}
