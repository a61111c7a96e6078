package ccltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

// Action is what a Fault does.
type Action int

const (
	// Fail fails the call with ccl.ErrBackend, as a device error would. The peers get ccl.ErrPeer.
	Fail Action = iota + 1
	// Stall keeps the rank from entering the call. A peer that runs out of time names it in ccl.Error.Peers.
	Stall
	// Die cuts the rank off from all its communicators without a word, like a killed process. The peers get
	// ccl.ErrPeer and can Shrink. Its own call fails, and its function should then return.
	Die
)

// Fault is something that happens to one rank as one of its calls starts.
type Fault struct {
	Action Action
	// Rank is the rank's number in the job, whatever it is in communicators from Split or Shrink.
	Rank int
	// Call counts that rank's calls from 1, on all its communicators. A batch is one call, and Split is a barrier.
	// Calls that are refused, and local ones such as Copy, do not count.
	Call int
	// Op, if not empty, counts only the calls that have this operation, such as "allreduce" or "recv".
	Op string
	// For, if not zero, ends a Stall after that long, and the call goes on. Otherwise it lasts until the communicator breaks.
	For time.Duration
}

// An armedFault is a Fault in one run.
type armedFault struct {
	Fault
	kind  hal.Kind
	calls atomic.Int64
}

type plan []*armedFault

func newPlan(job Job) (plan, error) {
	var p plan
	for i, f := range job.Faults {
		a := &armedFault{Fault: f}
		var err error
		switch {
		case f.Action < Fail || f.Action > Die:
			err = fmt.Errorf("%w: Action must be Fail, Stall or Die", ccl.ErrInvalid)
		case f.Rank < 0 || f.Rank >= job.Ranks:
			err = fmt.Errorf("%w: Rank %d is not one of the %d ranks", ccl.ErrInvalid, f.Rank, job.Ranks)
		case f.Call < 1:
			err = fmt.Errorf("%w: Call is %d, but calls count from 1", ccl.ErrInvalid, f.Call)
		case f.For < 0 || f.For > 0 && f.Action != Stall:
			err = fmt.Errorf("%w: For is only for a Stall, and cannot be negative", ccl.ErrInvalid)
		case f.Op != "":
			a.kind, err = hal.ParseKind(f.Op)
		}
		if err != nil {
			return nil, fmt.Errorf("ccltest: Faults[%d]: %w", i, err)
		}
		p = append(p, a)
	}
	return p, nil
}

func (p plan) install(s *config.Settings) {
	if len(p) > 0 {
		s.Intercept = p.intercept
	}
}

func (p plan) intercept(ctx context.Context, rank int, ops []hal.Op) error {
	var due []*armedFault
	for _, a := range p {
		counts := a.kind == 0 || slices.ContainsFunc(ops, func(op hal.Op) bool { return op.Kind == a.kind })
		if a.Rank == rank && counts && a.calls.Add(1) == int64(a.Call) {
			due = append(due, a)
		}
	}
	for _, a := range due {
		if err := a.inject(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (a *armedFault) inject(ctx context.Context) error {
	switch a.Action {
	case Fail:
		return fmt.Errorf("%w: ccltest made this call fail", ccl.ErrBackend)
	case Die:
		return config.ErrDie
	}
	var over <-chan time.Time
	if a.For > 0 {
		over = time.After(a.For)
	}
	select {
	case <-over:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p plan) unreached() error {
	var errs []error
	for i, a := range p {
		if calls := a.calls.Load(); calls < int64(a.Call) {
			errs = append(errs, fmt.Errorf("ccltest: Faults[%d] never happened: it is for call %d, and rank %d made %d",
				i, a.Call, a.Rank, calls))
		}
	}
	return errors.Join(errs...)
}
