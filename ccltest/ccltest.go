// Package ccltest runs your own collective code in a test: on several ranks, as a chosen product, and with a chosen
// rank failing, stalling or dying at a chosen call. It needs no hardware.
//
// The ranks are goroutines on the fake backend, but they part as processes do. When one's function returns, its
// communicator closes, and a peer that still needs it gets [ccl.ErrPeer].
package ccltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ccl/ccl"
)

// Job describes the ranks to run. It can be run any number of times, also in parallel.
type Job struct {
	// Ranks is their number.
	Ranks int
	// Product is the product to behave as, such as "nvidia" or "atlas-a2". If it is empty, every call is available.
	Product string
	// Faults are made to happen. One that is never reached is an error.
	Faults []Fault
	// Options are for every rank, such as ccl.WithRelease or ccl.WithPolicy. Unless they say otherwise, the backend is
	// the fake, also in a build with a vendor's tag, and the timeout is one minute.
	Options []ccl.Option
}

// Run calls fn on every rank of the job and waits for them. It fails t for each that returns an error, and if the
// job cannot run as described. fn runs on other goroutines than the test, so it should not call t.FailNow.
func Run(t testing.TB, job Job, fn func(context.Context, *ccl.Comm) error) {
	t.Helper()
	ranks, err := Try(t.Context(), job, fn)
	for rank, err := range ranks {
		if err != nil {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Try is like [Run] for a test that expects errors. It returns what fn returned on each rank.
// Its own error says that the job did not run as described: it could not start, or a fault was never reached.
func Try(ctx context.Context, job Job, fn func(context.Context, *ccl.Comm) error) (ranks []error, err error) {
	if job.Ranks < 1 || fn == nil {
		return nil, fmt.Errorf("ccltest: %w: a job needs a function and 1 or more ranks, and has %d", ccl.ErrInvalid, job.Ranks)
	}
	plan, err := newPlan(job)
	if err != nil {
		return nil, err
	}
	opts := slices.Concat([]ccl.Option{
		ccl.WithBackend("fake"), ccl.WithProduct(job.Product), ccl.WithTimeout(time.Minute), plan.install,
	}, job.Options)

	var mu sync.Mutex
	err = ccl.Run(ctx, job.Ranks, func(ctx context.Context, c *ccl.Comm) error {
		err := fn(ctx, c)
		mu.Lock()
		defer mu.Unlock()
		if ranks == nil {
			ranks = make([]error, job.Ranks)
		}
		ranks[c.Rank()] = err
		return nil // or ccl.Run would cancel the others before they saw the fault for themselves
	}, opts...)
	if ranks == nil {
		return nil, err
	}
	return ranks, errors.Join(err, plan.unreached())
}
