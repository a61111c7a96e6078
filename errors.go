package ccl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// The kinds of failure, for [errors.Is]. A call that its context or the timeout ends matches
// [context.Canceled] or [context.DeadlineExceeded] instead, as well as [context.Cause], and breaks the communicator.
var (
	// ErrInvalid is a bad argument or setting, found before anything was sent or written.
	// The communicator stays usable. A refused collective still counts in the sequence:
	// if only some ranks were refused, the next one is ErrMismatch. One that is refused for racing with another
	// goroutine's makes that one ErrMismatch; see [Comm.Start].
	ErrInvalid = hal.ErrInvalid

	// ErrUnsupported is a call that the product's rules refuse. The text gives the rule and what would work.
	// The communicator stays usable, as after ErrInvalid.
	ErrUnsupported = hal.ErrUnsupported

	// ErrUnavailable is a backend that this build lacks, a missing library or a missing device.
	ErrUnavailable = hal.ErrUnavailable

	// ErrMismatch is ranks disagreeing on a call or a setting. The text shows both sides.
	ErrMismatch = hal.ErrMismatch

	// ErrPeer is another rank having died, left or given up.
	ErrPeer = hal.ErrPeer

	// ErrBackend is a failure of the vendor's library or the device. After Alloc the communicator stays usable.
	ErrBackend = hal.ErrBackend

	// ErrAborted is any later call on a broken or closed communicator. It also matches the first cause.
	ErrAborted = hal.ErrAborted
)

// Error is the type of every error that this package makes.
type Error struct {
	Op      string // the function or method, such as "AllReduce"
	Backend string // empty if none had been chosen
	Rank    int    // -1 if it was not known yet
	// Peers holds the ranks that caused ErrPeer, not those that passed it on; the ranks that had not arrived when
	// a context ended, here or on another rank; or those that disagree. They are numbered as in the communicator of
	// the call. A rank that is not in it is named only in the text. A rank that was itself late gets the one that
	// gave up on it, and a cycle of waits gives at most two of its ranks.
	Peers []int
	Code  int   // the vendor's result code, or 0
	Err   error // the cause

	world string // the rank in the world, if that differs
}

// Error names the operation, the backend and the rank, and then the cause.
func (e *Error) Error() string {
	text := "ccl: " + e.Op
	if e.Backend != "" {
		text += " on " + e.Backend
	}
	if e.Rank >= 0 {
		text += fmt.Sprint(", rank ", e.Rank, e.world)
	}
	// The text may come from a setting, a peer or a vendor, and often goes to a terminal.
	lines := strings.Split(fmt.Sprint(text, ": ", e.Err), "\n")
	for i, line := range lines {
		lines[i] = call.Printable(line)
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func newError(op, backend string, rank int, cause error) *Error {
	e := &Error{Op: op, Backend: backend, Rank: rank, Err: cause}
	// An Error inside the cause was given to Abort or to a context, and numbers the ranks of some other communicator.
	inner, nested := errors.AsType[*Error](cause)
	if peers, ok := errors.AsType[*hal.PeerError](cause); ok && (!nested || !errors.Is(inner, peers)) {
		e.Peers = slices.Clone(peers.Peers)
	}
	if vendor, ok := errors.AsType[*hal.VendorError](cause); ok {
		e.Code = vendor.Code
	}
	return e
}

func invalid(op, why string) error {
	return newError(op, "", -1, fmt.Errorf("%w: %s", ErrInvalid, why))
}

var errNilBatch = fmt.Errorf("%w: the batch is nil", ErrInvalid)
