package haltest

import (
	"context"
	"slices"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

var ErrSkipped = errSkipped

// Play runs the scenario of that name, after a job that shows the suite what b can do. A value from timeUp stands for
// the end of the scenario's time limit. The first faults come at once, as they seem to on a machine that stalls.
func Play(ctx context.Context, b hal.Backend, name string, timeUp <-chan time.Time) error {
	s := newSubject(b, nil)
	s.moment = time.Microsecond
	s.after = func(time.Duration) <-chan time.Time { return timeUp }
	if err := ccl.Run(ctx, 1, func(context.Context, *ccl.Comm) error { return nil }, s.opts...); err != nil {
		return err
	}
	parts := s.parts()
	return s.run(ctx, parts[slices.IndexFunc(parts, func(p part) bool { return p.name == name })])
}
