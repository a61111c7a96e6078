package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// failure is why a communicator is broken.
type failure struct {
	cause      error // nil while it is usable
	news       news
	call       string // the first that failed
	reported   bool   // a call has returned the cause, so later ones get ErrAborted
	unfinished bool   // work was cut short, and the device may still be running it

	dead  *hal.PeerError // the ranks known to have died, which outweigh any that only react to that
	grace *time.Timer
	later func() // acts on another rank's failure in a later call, which waits for the running job to end

	explaining sync.Mutex // held while the first report is worked out; taken before the family's mutex
}

// news says what the other ranks still have to be told of a failure. From 0 up, it is the rank whose fault or loss
// this one heard of, and has to pass on.
type news int

const (
	untold        news = -1
	told          news = -2
	toldByLeaving      = told
)

// gracePeriod lets a running call finish when a peer that has done its part exits without closing.
const gracePeriod = 200 * time.Millisecond

// errStopped stands for the cause, in a job that did not begin because there is one.
var errStopped = errors.New("the communicator is broken")

// gaveUp reports whether err is this rank's own context or timeout ending.
func gaveUp(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// classify makes sure that err is of one of the documented kinds.
func classify(err error) error {
	for _, kind := range [...]error{
		nil, hal.ErrBackend, hal.ErrMismatch, hal.ErrPeer, hal.ErrAborted, hal.ErrInvalid, hal.ErrUnsupported,
		hal.ErrUnavailable, context.Canceled, context.DeadlineExceeded,
	} {
		if errors.Is(err, kind) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", hal.ErrBackend, err)
}

// breakLocked breaks the communicator, unless it is broken already.
func (c *Comm) breakLocked(cause error, n news) {
	f := &c.failure
	if f.cause != nil {
		return
	}
	if f.dead != nil && errors.Is(cause, hal.ErrPeer) {
		cause, n = f.dead, news(f.dead.Peers[0])
	}
	f.cause, f.news = cause, n
	c.end()
	c.changed.Broadcast()
}

// breakSoon breaks the communicator after the grace period, unless something more telling does so first.
func (c *Comm) breakSoon(cause *hal.PeerError, n news) {
	if c.failure.cause == nil && c.failure.grace == nil {
		c.failure.grace = time.AfterFunc(gracePeriod, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.breakLocked(cause, n)
		})
	}
}

func (f *failure) cancelGrace() {
	if f.grace != nil {
		f.grace.Stop()
	}
}

// fail breaks the communicator if the backend or the engine returned an error, and passes that on.
func (c *Comm) fail(err error) error {
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failLocked(err)
	}
	return err
}

func (c *Comm) failLocked(err error) {
	f := &c.failure
	var m *engine.Mismatch
	switch {
	case f.cause == nil && (errors.Is(err, hal.ErrInvalid) || errors.Is(err, hal.ErrUnsupported)):
		// To a caller those two promise that nothing was sent.
		c.breakLocked(fmt.Errorf("%w: %v", hal.ErrBackend, err), untold) //nolint:errorlint // hides its kind on purpose
	case f.cause == nil:
		c.breakLocked(classify(err), untold)
	case !f.reported && errors.As(err, &m) && (errors.Is(f.cause, hal.ErrPeer) || errors.Is(f.cause, hal.ErrMismatch)):
		f.cause = m // seen at first hand
	}
}

// explain returns the error for a call on a broken communicator. j is its job, if it has one.
// The first call finds out the details, tells the other ranks and gets the cause; the rest get ErrAborted.
func (c *Comm) explain(ctx context.Context, j *job) error {
	f := &c.failure
	c.mu.Unlock()
	f.explaining.Lock()
	defer f.explaining.Unlock()
	c.mu.Lock()
	switch {
	case errors.Is(f.cause, hal.ErrAborted):
		return f.cause
	case f.reported || c.closed && j == nil:
		return fmt.Errorf("%w by an earlier failure: %w", hal.ErrAborted, f.cause)
	}
	f.reported = true
	if j != nil && errors.Is(f.cause, hal.ErrPeer) && f.dead == nil {
		if err := c.overdue(ctx, recorder.Now()-j.start); err != nil {
			f.cause = err // ranks that share a deadline each report their own
		}
	}

	var m *engine.Mismatch
	var peers *hal.PeerError
	switch {
	case errors.As(f.cause, &m):
		f.cause = c.describeMismatch(m, j)
	case gaveUp(f.cause) && j != nil && !errors.As(f.cause, &peers):
		f.cause = c.describeDelay(f.cause, j)
	}
	if errors.Is(f.cause, hal.ErrPeer) && errors.As(f.cause, &peers) {
		c.blame(peers.Peers)
	}
	if f.news == untold {
		c.tell(f.cause)
	} else if f.news != told {
		c.group.PassOn(int(f.news))
	}
	c.saveTrace()
	return f.cause
}

// blame notes ranks for Blamed.
func (c *Comm) blame(ranks []int) {
	c.blamed = nil
	for rank, id := range c.identities {
		if slices.Contains(ranks, rank) {
			c.blamed = append(c.blamed, id.WorldRank)
		}
	}
}

// tell lets the other ranks know of this one's failure, and how far it had got.
func (c *Comm) tell(cause error) {
	f := c.fault(cause)
	f.Data = c.ledger.farewell(false)
	c.group.Fail(f)
}

// fault words this rank's failure for the others.
func (c *Comm) fault(cause error) control.Fault {
	var peers *hal.PeerError
	switch me := c.at.Rank; {
	case gaveUp(cause):
		return control.Fault{Peers: []int{me}, Text: fmt.Sprintf("rank %d gave up (%v)", me, cause)}
	case !errors.As(cause, &peers):
		return control.Fault{Peers: []int{me}, Text: fmt.Sprintf("rank %d failed (%v)", me, cause)}
	case errors.Is(cause, hal.ErrMismatch):
		return control.Fault{Mismatch: true, Peers: append([]int{me}, peers.Peers...), Text: peers.Text}
	}
	return control.Fault{Peers: peers.Peers, Text: peers.Text}
}

// describeMismatch shows both sides.
func (c *Comm) describeMismatch(m *engine.Mismatch, j *job) error {
	mine, theirs := call.Describe(&m.Mine), call.Describe(&m.Theirs)
	if m.Counts && m.Detail == "" && j != nil {
		mine, theirs = call.DescribeAll(j.Ops), theirs+" with other counts"
		if s, ok := c.ask([]int{m.Peer})[m.Peer]; ok && s.Call != "" {
			theirs = s.Call
		}
	}
	text := fmt.Sprintf("rank %d called %s, but rank %d called %s", c.at.Rank, mine, m.Peer, theirs)
	switch {
	case m.Detail != "":
		text = "in " + mine + ", " + m.Detail
	case m.Mine.Seq != m.Theirs.Seq && !m.Mine.Kind.PointToPoint() && !m.Theirs.Kind.PointToPoint():
		text += fmt.Sprintf("; these are their collectives %d and %d, so one had a call refused that the other had not",
			m.Mine.Seq, m.Theirs.Seq)
	}
	return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{m.Peer}, Text: text}
}

// events receives what the control plane learns.
type events struct{ *Comm }

func (c events) Failed(from int, f control.Fault) {
	kind := hal.ErrPeer
	if f.Mismatch {
		kind = hal.ErrMismatch
	}
	peers := slices.DeleteFunc(slices.Sorted(slices.Values(f.Peers)), func(r int) bool { return r == c.at.Rank })
	cause, theirs := &hal.PeerError{Err: kind, Peers: peers, Text: f.Text}, readFarewell(f.Data)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ledger.witness == nil && theirs.Late != nil {
		c.ledger.witness = theirs
	}
	switch j := c.running; {
	case j == nil || len(j.Ops) == j.Messages || j.first() > theirs.Completed:
		c.breakLocked(cause, news(from))
	case j.last > theirs.Completed:
		// A rank that issues these collectives singly may be letting one finish, and needs this one for that.
		c.breakLocked(cause, untold)
	default:
		// The sender has completed this job, so every rank is in it or past it, and it can finish here too.
		if c.failure.later == nil {
			c.failure.later = func() { c.breakLocked(cause, news(from)) }
		}
		if slices.Contains(f.Peers, from) {
			c.breakSoon(cause, news(from)) // what went wrong there may hold it up after all
		}
	}
}

// complete counts the running job as done.
func (c *Comm) complete(j *job) {
	c.ledger.complete(j)
	if c.failure.later != nil {
		c.failure.later()
	}
}

func (c events) Lost(rank int, why string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := &c.failure
	if _, left := c.ledger.departed[rank]; left || f.reported || f.dead != nil && slices.Contains(f.dead.Peers, rank) {
		return
	}
	dead := &hal.PeerError{Err: hal.ErrPeer, Peers: []int{rank}, Text: fmt.Sprintf("lost rank %d: %s", rank, why)}
	if f.dead != nil {
		dead.Peers = slices.Sorted(slices.Values(append(dead.Peers, f.dead.Peers...)))
		dead.Text = fmt.Sprintf("lost %s; rank %d: %s", call.Ranks(dead.Peers), rank, why)
		if f.cause == error(f.dead) { //nolint:errorlint // identity is meant
			f.cause = dead
		}
	}
	f.dead = dead
	if c.running == nil && c.jobs.empty() {
		c.breakLocked(dead, news(rank))
	} else {
		c.breakSoon(dead, news(rank))
	}
}
