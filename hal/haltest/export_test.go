package haltest

import (
	"context"
	"slices"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

var ErrSkipped = errSkipped

// Play runs the scenario of that name for at most limit, after a job that shows the suite what b can do.
func Play(ctx context.Context, b hal.Backend, name string, limit time.Duration) error {
	s := newSubject(b, nil)
	s.limit = limit
	if err := ccl.Run(ctx, 1, func(context.Context, *ccl.Comm) error { return nil }, s.opts...); err != nil {
		return err
	}
	parts := s.parts()
	return s.run(ctx, parts[slices.IndexFunc(parts, func(p part) bool { return p.name == name })])
}
