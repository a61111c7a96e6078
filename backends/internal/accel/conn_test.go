package accel

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

var send = hal.Op{Kind: hal.Send}

func TestABatchFollowsAnUnfinishedOneOnAnotherStream(t *testing.T) {
	l := open(t, Options{})
	l.start(t, 1)
	l.start(t, 1)
	third := l.start(t, 2)
	l.finish()
	require.NoError(t, l.Wait(t.Context(), third))
	l.start(t, 3)
	var after []Event
	for _, b := range l.issued {
		after = append(after, b.After)
	}
	assert.Equal(t, []Event{0, 0, l.issued[1].Event, 0}, after)
}

func TestEventsAreRecycledWithoutPollsAndBounded(t *testing.T) {
	l := open(t, Options{})
	for range 100 {
		l.start(t, 0)
		l.finish()
	}
	assert.Len(t, l.events, 2)
	assert.Zero(t, l.polls)
	for range 4 {
		l.start(t, 0)
	}
	_, err := l.Submit(briefly(t), 0, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Len(t, l.events, 4)
	for _, b := range l.issued {
		assert.EqualValues(t, b.Slot+1, b.Event)
	}
}

func TestAWarmBatchAllocatesNothing(t *testing.T) {
	l := open(t, Options{Frees: new(Frees)})
	l.issued = make([]Batch, 0, 1000)
	ctx := t.Context()
	for _, ops := range [][]hal.Op{nil, {send}} {
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			ticket, err := l.Submit(ctx, 0, ops)
			l.finish()
			if err != nil || l.Wait(ctx, ticket) != nil {
				t.Fail()
			}
		}))
	}
}

func TestAbortedWorkIsNoSuccess(t *testing.T) {
	l := open(t, Options{})
	l.canAbort = true
	first := l.start(t, 0)
	l.finish()
	require.NoError(t, l.Wait(t.Context(), first))
	second := l.start(t, 0)
	require.NoError(t, l.Stop())
	require.ErrorIs(t, l.Wait(t.Context(), second), hal.ErrAborted)
	assert.NoError(t, l.Wait(t.Context(), first))
}

func TestTheFirstFailureStands(t *testing.T) {
	l := open(t, Options{})
	ticket := l.start(t, 0)
	l.finish()
	l.asyncErr = errLibrary
	require.ErrorIs(t, l.Wait(t.Context(), ticket), errLibrary, "although the event has completed")
	l.Fail(hal.ErrAborted)
	_, err := l.Submit(t.Context(), 0, nil)
	require.ErrorIs(t, err, errLibrary)
	assert.Len(t, l.issued, 1)
}

func TestATicketThatWasNeverIssued(t *testing.T) {
	assert.ErrorIs(t, open(t, Options{}).Wait(t.Context(), 1), hal.ErrInvalid)
}

func TestALostPeerGivesWayToTheCause(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l := open(t, Options{PeerLost: func(err error) bool { cancel(); return errors.Is(err, errLibrary) }})
	l.asyncErr = errLibrary
	assert.ErrorIs(t, l.Wait(ctx, l.start(t, 0)), context.Canceled)
}

func TestSubmitLeavesACallOnTheThread(t *testing.T) {
	for want, op := range map[error]hal.Op{ErrLinking: send, ErrBusy: {}} { // the second has too many steps
		l := open(t, Options{})
		_, err := l.Submit(l.block(t), 0, []hal.Op{op})
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []bool{false}, l.interrupted)
		require.ErrorIs(t, l.Close(), want)
		close(l.gate)
		l.AwaitCall(t.Context())
		require.ErrorIs(t, l.Close(), ErrBusy, "the call has queued work after all")
	}
}

func TestTheContextInterruptsADirectCall(t *testing.T) {
	l := open(t, Options{MaxDirectSteps: 1})
	ticket, _ := l.Submit(l.block(t), 0, []hal.Op{{}}) // the library may or may not report the interrupt
	l.finish()
	assert.Equal(t, []bool{true}, l.interrupted)
	assert.ErrorIs(t, l.Wait(t.Context(), ticket), context.Canceled)
}

func TestABatchThatIsDeclinedGoesToAClaimedThread(t *testing.T) {
	var claims atomic.Int32
	l := open(t, Options{ClaimThread: func() bool { return claims.Add(1) == 3 }})
	l.declines = 1
	assert.EqualValues(t, 1, l.start(t, 0))
	assert.Len(t, l.issued, 1)
	assert.EqualValues(t, 3, claims.Load())
}

func TestRunComesAfterACallThatWasLeft(t *testing.T) {
	l := open(t, Options{})
	gate := make(chan struct{})
	require.ErrorIs(t, l.Run(briefly(t), func() error { <-gate; return errLibrary }), context.DeadlineExceeded)
	assert.False(t, l.AwaitCall(briefly(t)))
	close(gate)
	require.NoError(t, l.Run(t.Context(), func() error { return nil }))
	assert.True(t, l.AwaitCall(briefly(t)))
}

func TestCloseAbortsOnlyWhatItMust(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*library)
		aborts  int
	}{
		"finished":           {(*library).finish, 0},
		"unfinished":         {func(*library) {}, 1},
		"failed":             {func(l *library) { l.finish(); l.Fail(errLibrary) }, 1},
		"an error unnoticed": {func(l *library) { l.finish(); l.asyncErr = errLibrary }, 1},
	} {
		l := open(t, Options{})
		l.canAbort = true
		l.start(t, 0)
		c.prepare(l)
		require.NoError(t, errors.Join(l.Close(), l.Close()), name)
		assert.Equal(t, c.aborts, l.aborts, name)
	}
}

func TestWorkWhoseRecordFailedKeepsItsMemory(t *testing.T) {
	var frees Frees
	l := open(t, Options{Frees: &frees})
	l.recordErr = errLibrary
	_, err := l.Submit(t.Context(), 0, nil)
	require.ErrorIs(t, err, errLibrary)
	require.ErrorIs(t, l.Close(), ErrBusy)
	require.NoError(t, frees.Free(func() error { return errLibrary }), "it is put off")
	l.finish()
	require.NoError(t, l.Close())
	assert.ErrorIs(t, frees.Free(), errLibrary)
}

func TestOnlyFailuresInARowShowALostDevice(t *testing.T) {
	l := open(t, Options{LostAfter: 3, DrainTimeout: timeout})
	l.start(t, 0)
	l.pollErrs = []error{errLibrary, errLibrary, nil, errLibrary, errLibrary, errLibrary}
	require.NoError(t, l.Stop())
	assert.Equal(t, 6, l.polls)

	l = open(t, Options{})
	l.start(t, 0)
	l.pollErrs = slices.Repeat([]error{errLibrary}, 1000)
	assert.ErrorIs(t, l.Stop(), errLibrary)
}

func TestFreesWaitForEveryConn(t *testing.T) {
	var frees Frees
	working, left := open(t, Options{Frees: &frees}), open(t, Options{Frees: &frees})
	ticket := working.start(t, 0)
	_, err := left.Submit(left.block(t), 0, []hal.Op{send})
	require.Error(t, err)
	freed := 0
	free := func() error { freed++; return nil }
	require.NoError(t, frees.Free(free))
	working.finish()
	require.NoError(t, frees.Free(free))
	assert.Zero(t, freed, "the call that was left may still launch")
	close(left.gate)
	left.AwaitCall(t.Context())
	left.finish()
	require.NoError(t, frees.Reclaim())
	assert.Equal(t, 2, freed)
	assert.NoError(t, working.Wait(t.Context(), ticket))
}

func TestAnAbortFromOutside(t *testing.T) {
	l := open(t, Options{})
	first := l.start(t, 1)
	second := l.start(t, 2)
	l.finished = 1
	held := l.Hold()
	held.Release(errLibrary)
	assert.Equal(t, Held{Last: second, Unfinished: []hal.Stream{2}, conn: l.Conn}, held)
	held.Dropped()
	require.NoError(t, errors.Join(l.Drain(), l.Wait(t.Context(), first)))
	assert.ErrorIs(t, l.Wait(t.Context(), second), errLibrary)
}
