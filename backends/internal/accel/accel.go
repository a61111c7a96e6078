// Package accel is what the backends of all accelerators share: the thread for calls that may block, tickets and
// events, the first failure, closing, and frees that must wait. A vendor implements [Comm] and embeds a [Conn].
//
// The package has no cgo, so its tests run in the default build, on a library written in Go.
package accel

import (
	"context"
	"time"

	"github.com/ccl/ccl/hal"
)

// Comm is a vendor's communicator. Poll and Drained are called with the Conn's lock held, so they may neither block
// nor call the Conn. They may run beside Issue.
type Comm interface {
	// Prepare translates the operations for the next Issue. It returns Linking if that may wait for peers, and
	// otherwise Queuing. steps counts towards Options.MaxDirectSteps.
	Prepare(ops []hal.Op) (call Call, steps int, err error)

	// Issue queues what was prepared, in one cgo call if b.Call is Queuing, and sets b's results also when it fails.
	// If it returns nil without having begun, it is called again on the Conn's thread.
	Issue(ctx context.Context, b *Batch) error

	// Interrupt is called when the context ends during Issue, after the Conn has failed with cause.
	// If direct is true, Submit returns only when Issue does.
	Interrupt(cause error, direct bool)

	// Poll reports whether e has completed, and then any error of the communicator. The zero Event has completed.
	Poll(e Event) (bool, error)

	// Drained reports whether the work of b has left the device, be it complete or aborted. b may not be marked.
	Drained(b *Batch) (bool, error)

	// StartAbort begins one attempt to stop the work. Its result is called again and again with that of Conn.Drain,
	// and returns nil once the communicator can be released, or else what to tell the user.
	StartAbort() func(busy error) error

	// Release is called once, by Close, when nothing is running. It ends the communicator and calls Conn.Free,
	// at once or in the background.
	Release()

	FreeEvent(e Event) error
}

// Options are the limits and habits of a vendor's library.
type Options struct {
	// MaxPending bounds the unfinished batches, and so the events. The next batch waits.
	MaxPending int
	// MaxDirectSteps bounds the unfinished steps behind which a batch is issued on its caller's thread.
	MaxDirectSteps int
	// DrainTimeout is how long Stop waits for the work to leave the device.
	DrainTimeout time.Duration
	// LostAfter is the number of failed polls in a row that show a device to be lost, and so done with all memory.
	// With 0, none do.
	LostAfter int
	// Frees is set if freeing memory waits for the communicator's work.
	Frees *Frees
	// ClaimThread, if set, reports whether the calling OS thread can serve this communicator.
	ClaimThread func() bool
	// PeerLost, if set, reports whether err is the library's report of a lost peer, which names no rank.
	PeerLost func(err error) bool
}

// Call is what a communicator's calls into its library are doing.
type Call uint8

// The kinds of Call.
const (
	NoCall  Call = iota
	Queuing      // work whose links exist, so that they block only on a full stream
	Linking      // they may be waiting for peers, and changing the communicator
)

// Event is a vendor's event.
type Event uintptr

// Batch is one Submit on its way through a stream. It is used again once its work has succeeded.
type Batch struct {
	Slot   int // numbers the Conn's Batch values from 0, for a vendor that keeps memory with each
	Call   Call
	Stream hal.Stream
	After  Event // if not 0, Issue first makes Stream wait for it
	Oldest Event // if not 0, Issue polls it as Comm.Poll does, which frees an event without a call of its own

	// The results of Issue.
	Event      Event // recorded after the work; Issue makes it if it is 0
	Begun      bool  // some of the work may be on Stream
	Marked     bool  // Event was recorded
	OldestDone bool

	steps  int
	oldest hal.Ticket
}
