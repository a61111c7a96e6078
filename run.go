package ccl

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/control"
)

// runRanks does the work of [Run].
func runRanks(ctx context.Context, setup *comm.Setup, n int, fn func(context.Context, *Comm) error) error {
	configs := make([]control.Config, n)
	for rank := range configs {
		configs[rank] = setup.ControlConfig(rank, "")
	}
	groups, err := control.Local(configs)
	if err != nil {
		return newError("Run", setup.Backend.Name(), -1, err)
	}

	r := run{setup: setup, fn: fn, outer: ctx}
	r.ctx, r.release = context.WithCancelCause(ctx)
	defer r.release(nil)
	var ranks sync.WaitGroup
	for _, ctl := range groups {
		ranks.Add(1)
		go func() {
			defer ranks.Done()
			r.rank(ctl)
		}()
	}
	ranks.Wait()
	if r.panicked != nil {
		panic(r.panicked)
	}
	return r.err
}

// run is one call of Run.
type run struct {
	setup      *comm.Setup
	fn         func(context.Context, *Comm) error
	outer, ctx context.Context
	release    context.CancelCauseFunc

	mu       sync.Mutex
	err      error
	echo     bool  // err may only be a reaction to another rank's failure
	blamed   []int // the ranks whose failure err's rank had heard of
	panicked any
}

func (r *run) rank(ctl *control.Group) {
	rank, backend := ctl.Rank(), r.setup.Backend.Name()
	joining, cancel := comm.Limit(r.outer, r.setup.Settings.Timeout)
	c, err := r.setup.Connect(joining, ctl)
	cancel()
	if err != nil {
		r.report(rank, newError("Run", backend, rank, err), nil)
		r.release(&comm.RunAborted{Setup: r.setup, Rank: rank})
		return
	}

	err = newError("Run", backend, rank, fmt.Errorf("%w: the rank's goroutine exited without returning", ErrAborted))
	defer func() {
		if value := recover(); value != nil {
			r.notePanic(rank, value)
		}
		r.report(rank, err, c.Blamed())
		if closing := c.CloseAll(); closing != nil && err == nil {
			r.report(rank, newError("Close", backend, rank, closing), nil)
		}
		if err != nil {
			r.release(&comm.RunAborted{Setup: r.setup, Rank: rank})
		}
	}()
	err = r.fn(r.ctx, &Comm{c: c})
}

// report keeps err if it is the best cause so far. An error that has lost its chain, as with %v, still gives way to
// that of a rank which its own rank had blamed.
func (r *run) report(rank int, err error, blamed []int) {
	if err == nil {
		return
	}
	var release *comm.RunAborted
	echo := errors.Is(err, ErrPeer) || errors.As(err, &release) ||
		errors.Is(err, context.Canceled) && errors.As(context.Cause(r.ctx), &release) && !errors.As(err, new(*Error))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil || !echo && (r.echo || slices.Contains(r.blamed, rank)) {
		r.err, r.echo, r.blamed = err, echo, blamed
	}
}

func (r *run) notePanic(rank int, value any) {
	// The panic keeps its value, so the stack on which it began has to be told separately.
	r.setup.Settings.Logger.Error("ccl: a rank panicked", "rank", rank, "panic", value, "stack", string(debug.Stack()))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.panicked == nil {
		r.panicked = value
	}
}
