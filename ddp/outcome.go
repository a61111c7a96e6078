package ddp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// This file lets all ranks fail together after work that each does alone.

// stopped returns [ErrStopped] on all ranks if any has a cause.
func stopped(ctx context.Context, c *ccl.Comm, cause error) error {
	var mine []byte
	if cause != nil {
		mine = []byte(": " + reason(cause))
	}
	reasons, err := host.AllGather(ctx, c, mine)
	switch {
	case err != nil:
		return untold(cause, err)
	case cause != nil:
		return fmt.Errorf("ddp: %w by rank %d: %w", ErrStopped, c.Rank(), cause)
	}
	if rank := slices.IndexFunc(reasons, func(r []byte) bool { return len(r) > 0 }); rank >= 0 {
		return fmt.Errorf("ddp: %w by rank %d%s", ErrStopped, rank, reasons[rank])
	}
	return nil
}

// untold adds to cause, which may be nil, the error that kept it from reaching the other ranks.
func untold(cause, err error) error {
	if cause == nil || err == nil {
		return err
	}
	return fmt.Errorf("%w (and telling the other ranks failed: %w)", cause, err)
}

// same returns [ccl.ErrMismatch] on all ranks unless they have the same text for subject.
func same(ctx context.Context, c *ccl.Comm, subject, text string) error {
	all, err := host.AllGather(ctx, c, []byte(text))
	for rank, theirs := range all {
		if string(theirs) != string(all[0]) {
			return mismatch("%s is %s on rank 0, but %s on rank %d", subject, all[0], theirs, rank)
		}
	}
	return err
}

// failure is an error of Save or Load, as it travels.
type failure struct {
	Kind  int // its index in failureKinds
	Text  string
	OfAll bool // it is about all ranks' arguments, not about the rank that found it
}

var failureKinds = []error{ErrCheckpoint, ccl.ErrInvalid, ccl.ErrMismatch}

func kindOf(sentinel error) int { return slices.Index(failureKinds, sentinel) }

func (f *failure) Error() string { return f.Text }

func refuse(kind error, format string, args ...any) error {
	return &failure{Kind: kindOf(kind), Text: fmt.Sprintf(format, args...)}
}

// shareFailure returns the lowest rank's failure on all ranks, or nil. An error that is no *failure becomes
// [ErrCheckpoint] with only its text, so that all ranks take the same branch, and a lost shard is no [fs.ErrNotExist].
func shareFailure(ctx context.Context, c *ccl.Comm, failed error) error {
	var mine []byte
	var own error
	if failed != nil {
		var f failure
		if known, is := errors.AsType[*failure](failed); is {
			f = *known
		}
		f.Text = printable(failed.Error(), maxFailure)
		mine, _ = json.Marshal(f) // it has no field that could fail
		own = errorOf(failureKinds[f.Kind], "%s", f.Text)
	}
	all, err := host.AllGather(ctx, c, mine)
	if err != nil {
		return untold(own, err)
	}
	for rank, text := range all {
		var f failure
		switch {
		case len(text) == 0:
		case json.Unmarshal(text, &f) != nil || f.Kind < 0 || f.Kind >= len(failureKinds):
			return mismatch("rank %d is in another call", rank)
		case f.OfAll:
			return errorOf(failureKinds[f.Kind], "%s", f.Text)
		default:
			return errorOf(failureKinds[f.Kind], "on rank %d, %s", rank, f.Text)
		}
	}
	return nil
}

// maxFailure leaves room for the longest path.
const maxFailure = 8192

// gatherOutcomes returns every rank's result on rank 0, unless any has failed.
func gatherOutcomes[T any](ctx context.Context, c *ccl.Comm, result T, failed error) ([]T, error) {
	var mine []byte
	if failed == nil {
		mine, failed = json.Marshal(result)
	}
	if err := shareFailure(ctx, c, failed); err != nil {
		return nil, err
	}
	all, err := gatherBytes(ctx, c, mine, 0)
	results := make([]T, len(all))
	for rank, text := range all {
		if err = json.Unmarshal(text, &results[rank]); err != nil {
			c.Abort(err)
			break
		}
	}
	return results, err
}
