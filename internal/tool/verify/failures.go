package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl"
)

// deadline limits a call that cannot complete. A slow machine changes only which rank's deadline passes first.
const deadline = 250 * time.Millisecond

// A caller makes a trial's call, and waits for it.
type caller func(context.Context, *Trial) error

func do(ctx context.Context, t *Trial) error { return t.Do(ctx) }

func (s *suite) enqueue(ctx context.Context, t *Trial) error {
	w, err := s.comm.Enqueue(ctx, 0, batchOf([]*Trial{t}))
	if err != nil {
		return err
	}
	return w.Wait()
}

// timeout has the last rank stay away from a call.
func (s *suite) timeout(ctx context.Context, call caller) error {
	return s.recoverFrom(ctx, call, func(t *Trial) error {
		if s.comm.Rank() == s.comm.Size()-1 {
			return s.awaitBreak(ctx)
		}
		brief, cancel := context.WithTimeout(ctx, deadline)
		defer cancel()
		return call(brief, t)
	}, context.DeadlineExceeded, ccl.ErrPeer)
}

// abort is timeout with the call on the device.
func (s *suite) abort(ctx context.Context) error {
	unable := []int{0}
	if s.opts.NoAbort {
		unable[0] = 1
	}
	unable, err := Totals(ctx, s.comm, unable)
	if err != nil {
		return err
	}
	if unable[0] > 0 {
		s.row.NotRun = "the backend cannot abort work on these devices"
		return nil
	}
	return s.timeout(ctx, s.enqueue)
}

// awaitBreak returns the error that breaks the communicator. It asks with an invalid call, which reaches no peer.
func (s *suite) awaitBreak(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := s.comm.Broadcast(ctx, ccl.Buffer{}, -1); !errors.Is(err, ccl.ErrInvalid) {
			return err
		}
		time.Sleep(deadline / 10)
	}
	return ctx.Err()
}

// mismatch has the last rank give one element more than the others.
func (s *suite) mismatch(ctx context.Context) error {
	return s.recoverFrom(ctx, do, func(t *Trial) error {
		cs := t.Case
		if s.comm.Rank() == s.comm.Size()-1 {
			cs.Count++
		}
		trials, err := s.Load(ctx, cs)
		if err != nil {
			return err
		}
		return trials[0].Do(ctx)
	}, ccl.ErrMismatch)
}

// recoverFrom has provoke break the communicator with one of the wanted errors, replaces the communicator by Shrink,
// and checks a call on the new one. It uses no child, since an abort on Ascend breaks the parent too.
func (s *suite) recoverFrom(ctx context.Context, call caller, provoke func(*Trial) error, want ...error) error {
	if s.splitRefused {
		s.row.Refused++ // so there can be no second communicator
		return nil
	}
	cs, err := s.baseline(ctx)
	if err != nil {
		return err
	}
	cs.Place = Allocated
	trials, err := s.Load(ctx, cs)
	if err != nil {
		return err
	}
	if s.opts.Provoking != nil {
		s.opts.Provoking()
	}
	// This first call lets the library connect, and shows that no rank is still in an earlier one.
	// A slow rank may meet the failure in it.
	switch err = call(ctx, trials[0]); {
	case errors.Is(err, ccl.ErrUnsupported):
		s.row.Refused++
		return nil
	case err == nil:
		err = provoke(trials[0])
	}
	switch {
	case err == nil:
		s.fail("%s: a call that cannot complete succeeded", s.row.Name)
	case !slices.ContainsFunc(want, func(w error) bool { return errors.Is(err, w) }):
		return fmt.Errorf("%s: want %q, got %w", s.row.Name, want, err)
	default:
		s.row.Passed++
	}
	if err := s.shrink(ctx); err != nil {
		return fmt.Errorf("after the %s: %w", s.row.Name, err)
	}
	cs.Seed++
	return s.direct(ctx, cs)
}

func (s *suite) shrink(ctx context.Context) error {
	old := s.comm
	next, ranks, err := old.Shrink(ctx)
	if err != nil {
		return err
	}
	s.comm, s.report.Comm = next, next // the workspace's memory stays valid
	if len(ranks) != old.Size() {
		err = fmt.Errorf("only ranks %v of %d are left", ranks, old.Size())
	}
	return errors.Join(err, old.Close())
}
