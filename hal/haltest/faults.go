package haltest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/tool/verify"
)

// A fault ends a call of rank 0 that waits for the last rank.
type fault struct {
	name       string
	rank0      func(context.Context, *waiter) error
	otherRanks func(context.Context, *waiter) error
}

// faultScenarios plays each fault where a call waits by default, in the comparison between ranks, and then in the
// backend, for each kind of call that a library waits for in its own way.
func faultScenarios() (all []scenario) {
	for _, f := range []fault{
		{"deadline", passDeadline, arriveLate},
		{"cancel", cancelCall, arriveLate},
		{"peer-left", losePeer, leave},
		{"close", closeMeanwhile, func(context.Context, *waiter) error { return nil }},
	} {
		ranks := 2
		if f.name == "peer-left" {
			ranks = 3 // one of which is not to be blamed
		}
		all = append(all, scenario{name: f.name, ranks: ranks, act: f.during(hal.AllReduce)})
		for _, k := range []hal.Kind{hal.AllReduce, hal.Send, hal.Recv} {
			all = append(all, scenario{name: f.name + "-in-" + k.String(), ranks: 2, unchecked: true, inBackend: true, act: f.during(k)})
		}
	}
	return all
}

// A waiter is an actor with its side of the call in which rank 0 is to wait.
type waiter struct {
	*actor
	call     *verify.Trial
	buffered int // how many calls may complete without the peer
}

// maxBuffered is how many messages of mediumBytes are sent to a rank that receives none, to make a Send wait.
const maxBuffered = 256

// during returns the act in which f strikes a call of kind k on rank 0.
func (f fault) during(k hal.Kind) func(context.Context, *actor) error {
	return func(ctx context.Context, a *actor) error {
		w, cs := &waiter{actor: a}, a.baseline
		switch k {
		case hal.Send:
			cs.Kind, cs.Root, cs.Count, w.buffered = hal.Recv, 0, mediumBytes/cs.DType.Size(), maxBuffered
		case hal.Recv:
			cs.Kind, cs.Root = hal.Recv, 1
		}
		trials, err := verify.NewWorkspace(a.Comm).Load(ctx, cs)
		if err == nil {
			w.call = trials[0]
			err = w.call.Do(ctx) // a library may connect on first use
		}
		// A fault must not reach a rank that is still in that call.
		for a.arrived.Add(1); int(a.arrived.Load()) < a.Size(); {
			time.Sleep(time.Millisecond)
		}
		switch {
		case err != nil:
			return skipIfRefused(err)
		case a.Rank() == 0:
			return f.rank0(ctx, w)
		}
		return f.otherRanks(ctx, w)
	}
}

// await makes rank 0's call until one fails, and checks that as broke does. Once a call has waited for a moment, it
// calls strike.
func (w *waiter) await(ctx context.Context, call func() error, strike func(), cause error, peers ...int) error {
	struck := false
	for range w.buffered + 1 {
		before, done := w.submitted(), make(chan error, 1)
		go func() { done <- call() }()
		for seen := before; len(done) == 0 && !struck; seen = w.submitted() {
			select {
			case err := <-done:
				done <- err
			case <-time.After(w.moment):
				if struck = w.submits == nil || seen > before; struck {
					strike()
				}
			}
		}
		switch err := <-done; {
		case err == nil && w.buffered > 0:
		case err != nil && !w.waited(before, err):
			return fmt.Errorf("%w: %w", errTooSoon, err)
		default:
			return w.broke(ctx, err, cause, peers...)
		}
	}
	w.Close() // the peer is not to wait for more
	return fmt.Errorf("%w: the backend took %d messages without waiting for their receiver", errSkipped, w.buffered)
}

// waited reports whether the call that failed with err had got to where it was to wait. It began after before batches.
func (w *waiter) waited(before int64, err error) bool {
	if w.submits != nil {
		return w.submitted() > before
	}
	detail, ok := errors.AsType[*ccl.Error](err) // a call whose context has ended already names no peer
	return !ok || len(detail.Peers) > 0 || !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
}

func (w *waiter) submitted() int64 {
	if w.submits == nil {
		return 0
	}
	return w.submits.Load()
}

func passDeadline(ctx context.Context, w *waiter) error {
	return w.await(ctx, func() error {
		short, cancel := context.WithTimeout(ctx, 2*w.moment)
		defer cancel()
		return w.call.Do(short)
	}, func() {}, context.DeadlineExceeded, 1)
}

func cancelCall(ctx context.Context, w *waiter) error {
	short, cancel := context.WithCancel(ctx)
	defer cancel()
	return w.await(ctx, func() error { return w.call.Do(short) }, cancel, context.Canceled, 1)
}

// arriveLate comes after rank 0 has given up. Calls may still complete from what rank 0 had sent by then.
func arriveLate(ctx context.Context, w *waiter) (err error) {
	<-w.first
	// The other way round, it is this rank's sends that may be buffered.
	for n := 0; err == nil && n < maxBuffered+2; n++ {
		if err = w.call.Do(ctx); n > 0 && w.call.Kind == hal.AllReduce {
			break
		}
		time.Sleep(time.Duration(n) * time.Millisecond) // for the news of the failure
	}
	return w.broke(ctx, err, ccl.ErrPeer, 0)
}

func losePeer(ctx context.Context, w *waiter) error {
	return w.await(ctx, func() error { return w.call.Do(ctx) }, func() { close(w.waiting) }, ccl.ErrPeer, w.Size()-1)
}

// leave has the last rank close once rank 0 waits. Any rank between them makes the call too.
func leave(ctx context.Context, w *waiter) error {
	if !w.last() {
		return w.broke(ctx, w.call.Do(ctx), ccl.ErrPeer, w.Size()-1)
	}
	select {
	case <-w.waiting:
	case <-w.first:
	}
	return w.Close()
}

func closeMeanwhile(ctx context.Context, w *waiter) error {
	var closed error
	err := w.await(ctx, func() error { return w.call.Do(ctx) }, func() { closed = w.Close() }, ccl.ErrAborted)
	return errors.Join(err, closed, w.Close())
}
