package accel

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

const timeout = 30 * time.Second // for waits that end at once unless something is broken

var errLibrary = &hal.VendorError{Call: "fakeCall", Code: 3}

// library is a Comm whose device finishes a batch only when a test says so. A batch with a Send is Linking.
type library struct {
	*Conn

	sync.Mutex
	issued      []Batch
	finished    int           // how many of those have left the device
	events      map[Event]int // each one's place in issued, from 1
	polls       int
	gate        chan struct{} // if not nil, Issue waits until it is closed
	inside      bool          // Issue is waiting there
	declines    int           // how often Issue does nothing, as on another device's thread
	recordErr   error
	pollErrs    []error // the results of the next queries
	asyncErr    error
	canAbort    bool
	aborts      int
	interrupted []bool // the arguments of Interrupt
	released    int
}

func open(t *testing.T, o Options) *library {
	t.Helper()
	o.MaxPending = 4
	l := &library{events: map[Event]int{}}
	l.Conn = NewConn(l, o)
	t.Cleanup(func() {
		l.with(func() { l.finished, l.pollErrs = len(l.issued), nil })
		assert.Eventually(t, func() bool { return l.Close() == nil }, timeout, time.Millisecond)
		assert.Equal(t, 1, l.released)
		assert.Empty(t, l.events)
	})
	return l
}

func (l *library) with(f func()) {
	l.Lock()
	defer l.Unlock()
	f()
}

func (l *library) finish() { l.with(func() { l.finished = len(l.issued) }) }

func (l *library) start(t *testing.T, s hal.Stream) hal.Ticket {
	t.Helper()
	ticket, err := l.Submit(t.Context(), s, nil)
	require.NoError(t, err)
	return ticket
}

// block makes Issue wait, and returns a context that ends once it does.
func (l *library) block(t *testing.T) context.Context {
	t.Helper()
	l.gate = make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		assert.Eventually(t, func() (inside bool) { l.with(func() { inside = l.inside }); return inside }, timeout, time.Millisecond)
	}()
	return ctx
}

func (l *library) Prepare(ops []hal.Op) (Call, int, error) {
	if len(ops) > 0 && ops[0].Kind == hal.Send {
		return Linking, len(ops), nil
	}
	return Queuing, len(ops), nil
}

func (l *library) Issue(_ context.Context, b *Batch) error {
	l.Lock()
	defer l.Unlock()
	if l.declines > 0 {
		l.declines--
		return nil
	}
	if l.inside = l.gate != nil; l.inside {
		l.Unlock()
		<-l.gate
		l.Lock()
	}
	if b.Event == 0 {
		b.Event = Event(len(l.events) + 1)
	}
	b.OldestDone = b.Oldest != 0 && l.events[b.Oldest] <= l.finished
	b.Begun, b.Marked = true, l.recordErr == nil
	l.issued = append(l.issued, *b)
	l.events[b.Event] = len(l.issued)
	return l.recordErr
}

func (l *library) Interrupt(_ error, direct bool) {
	l.with(func() { l.interrupted = append(l.interrupted, direct) })
	if direct {
		close(l.gate)
	}
}

func (l *library) Poll(e Event) (bool, error) {
	done, err := l.Drained(&Batch{Event: e})
	if l.asyncErr != nil {
		err = l.asyncErr
	}
	return done, err
}

func (l *library) Drained(b *Batch) (bool, error) {
	l.Lock()
	defer l.Unlock()
	if l.polls++; len(l.pollErrs) > 0 {
		err := l.pollErrs[0]
		l.pollErrs = l.pollErrs[1:]
		return false, err
	}
	return l.events[b.Event] <= l.finished, nil
}

func (l *library) StartAbort() func(error) error {
	if l.aborts++; l.canAbort {
		l.finish()
	}
	return func(busy error) error { return busy }
}

func (l *library) Release() {
	if l.Free() == nil {
		l.released++
	}
}

func (l *library) FreeEvent(e Event) error {
	if _, ok := l.events[e]; !ok {
		return errLibrary
	}
	delete(l.events, e)
	return nil
}

func briefly(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}
