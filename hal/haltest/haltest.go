// Package haltest is the conformance suite for backends, in this module or outside it.
//
// Through ccl's public API it runs every operation, type and reduction on 1, 2, 3 and 7 ranks: with empty, single,
// uneven and large counts, in place and apart, on Go slices, device memory and a mix. It checks the results, that src
// and the memory around each buffer are unchanged, batches, Start, Enqueue, Split and Copy, and how calls fail.
//
// The inputs give exact results in any order, so a library may keep its own order and rounding. A call that
// [ccl.Comm.Check] refuses must be [ccl.ErrUnsupported] and do no harm, and is then no violation. But a backend must
// accept some all-reduce; for one that only moves data, pass ccl.WithPolicy("portable").
//
// Under go test -short the large buffers are smaller.
package haltest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/tool/verify"
)

// Run runs the suite on b as subtests of t. The ranks are goroutines with the given options, and rank i uses device i.
// Parts that b cannot play are skipped, with the reason: those that need more devices than it has, a call that it refuses or
// several ranks if it takes one for each process, and those that leave work waiting on a stream if it is no [hal.Aborter].
// b need not be registered; if it is nil, the options and the build choose the backend, as for [ccl.Run].
func Run(t *testing.T, b hal.Backend, opts ...ccl.Option) {
	t.Helper()
	s := newSubject(b, opts)
	for _, p := range s.parts() {
		t.Run(p.name, func(t *testing.T) {
			switch err := s.run(t.Context(), p); {
			case errors.Is(err, errSkipped):
				t.Skip(err)
			case err != nil:
				t.Error(err)
			}
		})
	}
}

// Check is like [Run], but returns the violations. It stops after the first part of the suite that has any.
// A skipped part is no violation.
func Check(ctx context.Context, b hal.Backend, opts ...ccl.Option) error {
	_, err := Report(ctx, b, opts...)
	return err
}

// A Skip is a part of the suite that a backend cannot play.
type Skip struct{ Part, Reason string }

// Report is like [Check], and also lists the parts that were skipped.
func Report(ctx context.Context, b hal.Backend, opts ...ccl.Option) (skips []Skip, err error) {
	s := newSubject(b, opts)
	for _, p := range s.parts() {
		switch err := s.run(ctx, p); {
		case errors.Is(err, errSkipped):
			reason, _, _ := strings.Cut(err.Error(), "\n") // each rank may have given one
			skips = append(skips, Skip{p.name, strings.TrimPrefix(reason, errSkipped.Error()+": ")})
		case err != nil:
			return skips, fmt.Errorf("haltest: %s: %w", p.name, err)
		}
	}
	return skips, nil
}

// CheckComm runs the parts of the suite that leave a communicator usable, on one that exists: that of a job of several
// processes, say. Every rank calls it, and gets the violations that it saw itself.
func CheckComm(ctx context.Context, c *ccl.Comm) error {
	return checkComm(ctx, c, largeBytes())
}

// largeBytes is more than one pinned staging buffer and more than one slab of the engine.
func largeBytes() int {
	if testing.Testing() && flag.Parsed() && testing.Short() {
		return mediumBytes
	}
	return 5 << 20
}

// mediumBytes is more than one cache-sized chunk.
const mediumBytes = 600 << 10

func checkComm(ctx context.Context, c *ccl.Comm, large int) error {
	report, err := verify.Run(ctx, c, verify.Options{Large: large})
	const shown = 10
	failures := report.Failures
	if len(failures) > shown {
		failures = append(failures[:shown], fmt.Errorf("rank %d: and %d more", c.Rank(), len(failures)-shown))
	}
	return errors.Join(append(failures, err)...)
}

// A subject is a backend and the options to run it with.
type subject struct {
	opts   []ccl.Option
	watch  *watch
	limit  time.Duration                        // on one scenario: longer than any one call, so that a call's own error comes first
	after  func(time.Duration) <-chan time.Time // time.After, except in this package's tests
	moment time.Duration                        // of a scenario's first play
}

// A part is one job of the suite.
type part struct {
	name  string
	ranks int
	run   func(context.Context) error
}

// errSkipped is wrapped by the result of a part that the backend cannot play.
var errSkipped = errors.New("skipped")

// callTimeout is the default limit on one call. It only ever ends a call to a broken backend.
const callTimeout = 2 * time.Minute

func newSubject(b hal.Backend, opts []ccl.Option) *subject {
	s := &subject{
		opts: slices.Concat([]ccl.Option{ccl.WithTimeout(callTimeout)}, opts), watch: &watch{},
		limit: callTimeout, after: time.After, moment: 10 * time.Millisecond,
	}
	if settings, err := config.Load(os.Getenv, s.opts...); err == nil && settings.Timeout > 0 {
		s.limit = 2 * settings.Timeout
	}
	if b == nil {
		b = chosen(s.opts)
	}
	if b != nil {
		watched := s.watch.over(b)
		s.opts = append(s.opts, ccl.WithBackend(b.Name()), func(c *config.Settings) { c.Instance = watched })
	}
	return s
}

func (s *subject) run(ctx context.Context, p part) error {
	if p.ranks > 1 && s.watch.alone.Load() {
		return fmt.Errorf("%w: the backend needs a process for each rank", errSkipped)
	}
	if s.lacksDevices(p.ranks) {
		return fmt.Errorf("%w: it needs %d devices", errSkipped, p.ranks)
	}
	return p.run(ctx)
}

func (s *subject) lacksDevices(ranks int) bool {
	devices := s.watch.devices()
	return devices > 0 && ranks > devices
}

// parts begins with one rank, which tells how many devices there are.
func (s *subject) parts() []part {
	var parts []part
	for _, size := range []struct{ ranks, large int }{{1, mediumBytes}, {2, mediumBytes}, {3, largeBytes()}, {7, 0}} {
		parts = append(parts, part{fmt.Sprint("ranks=", size.ranks), size.ranks, func(ctx context.Context) error {
			large := size.large
			if size.ranks == 2 && s.lacksDevices(3) {
				large = largeBytes()
			}
			return s.values(ctx, size.ranks, large)
		}})
	}
	for _, sc := range scenarios() {
		parts = append(parts, part{sc.name, sc.ranks, func(ctx context.Context) error { return s.play(ctx, sc) }})
	}
	return parts
}

func (s *subject) values(ctx context.Context, ranks, large int) error {
	var found violations
	err := ccl.Run(ctx, ranks, func(ctx context.Context, c *ccl.Comm) error {
		found.add(checkComm(ctx, c, large))
		return nil
	}, s.opts...)
	return errors.Join(found.err(), err)
}

// violations collects errors from several ranks.
type violations struct {
	mu   sync.Mutex
	errs []error
}

func (v *violations) add(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.errs = append(v.errs, err)
}

func (v *violations) err() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return errors.Join(v.errs...)
}
