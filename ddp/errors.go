package ddp

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/config"
)

// ErrStopped is a step that did not happen because a rank called [Model.Stop]. The text gives that rank and its
// reason. No gradient has changed, and the communicator stays usable.
var ErrStopped = errors.New("training stopped")

// DriftError says that replicas no longer hold the same bits. It matches [ccl.ErrMismatch].
type DriftError struct {
	Index int    // the first [Param] that differs
	Name  string // its name
	// Ranks holds those that differ from the largest group of equal ranks, in ascending order.
	// Of groups of one size, the one with the lowest rank counts as right.
	Ranks []int
}

// Error names the tensor and the ranks.
func (e *DriftError) Error() string {
	return fmt.Sprintf("ddp: %v: %s has drifted on %s; after ddp.New or Model.Broadcast, "+
		"every rank must change the weights in the same way", ccl.ErrMismatch, label(e.Index, e.Name), call.Ranks(e.Ranks))
}

// Unwrap returns [ccl.ErrMismatch].
func (e *DriftError) Unwrap() error { return ccl.ErrMismatch }

func label(index int, name string) string {
	if name == "" {
		return fmt.Sprintf("tensor %d", index)
	}
	return fmt.Sprintf("tensor %d %q", index, name)
}

func errorOf(kind error, format string, args ...any) error {
	return fmt.Errorf("ddp: %w: %s", kind, fmt.Sprintf(format, args...))
}

func invalid(format string, args ...any) error { return errorOf(ccl.ErrInvalid, format, args...) }

func mismatch(format string, args ...any) error { return errorOf(ccl.ErrMismatch, format, args...) }

var errNilContext = invalid("the context is nil")

// enter checks the arguments that every collective has, and marks the context as training.
func enter(ctx context.Context, c *ccl.Comm) (context.Context, error) {
	switch {
	case ctx == nil:
		return nil, errNilContext
	case c.Size() == 0:
		return nil, invalid("the communicator is nil")
	}
	return config.AsTraining(ctx), nil
}

// release breaks c after a failure that only this rank knows of, so that the others do not wait for it.
// Unlike Close, that leaves c fit for Shrink.
func release(c *ccl.Comm) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := c.Barrier(ended); errors.Is(err, ccl.ErrInvalid) || errors.Is(err, ccl.ErrUnsupported) {
		_ = c.Close() // the caller is already reporting a failure
	}
}
