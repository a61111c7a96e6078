//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"context"
	"runtime"
)

// thread makes the HCCL calls that can block, so that the caller can leave when its context ends.
// One goroutine at a time uses it.
type thread struct {
	jobs      chan func() error
	results   chan error
	abandoned bool // the result of the last job has not been taken
}

func (d *device) newThread() *thread {
	t := &thread{jobs: make(chan func() error, 1), results: make(chan error, 1)}
	go t.serve(d.c.ordinal, make(chan struct{}))
	return t
}

func (t *thread) serve(ordinal C.int32_t, started chan struct{}) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if C.cann_claim_thread(ordinal) == 0 {
		// This OS thread is another device's. While we hold it, the next try cannot land on it.
		go t.serve(ordinal, started)
		<-started
		return
	}
	close(started)
	for job := range t.jobs {
		t.results <- job()
	}
}

// run returns job's result. If ctx ends first, job carries on, and run may not be called again until idle.
func (t *thread) run(ctx context.Context, job func() error) error {
	t.jobs <- job
	select {
	case err := <-t.results:
		return err
	case <-ctx.Done():
		t.abandoned = true
		return ctx.Err()
	}
}

// idle reports whether no job is running. If so, what the jobs wrote may be read.
func (t *thread) idle() bool {
	if t.abandoned {
		select {
		case <-t.results:
			t.abandoned = false
		default:
		}
	}
	return !t.abandoned
}

// await blocks until idle.
func (t *thread) await() {
	if t.abandoned {
		<-t.results
		t.abandoned = false
	}
}

func (t *thread) stop() { close(t.jobs) }
