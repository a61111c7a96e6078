//go:build gloo && cgo

package gloo

import (
	"context"
	"sync"
)

// watch interrupts a call into Gloo when its context ends. It goes on watching between calls, to no effect, so that the
// next call with that context allocates nothing. A mixed communicator's contexts end after calls that succeeded.
type watch struct {
	interrupt func()
	done      <-chan struct{} // of the watched context
	stop      func() bool

	mu      sync.Mutex
	running <-chan struct{} // done, during a call
}

// begin starts a call. If ctx has ended already there may be no interrupt, so check that afterwards.
func (w *watch) begin(ctx context.Context) {
	done := ctx.Done()
	if done != w.done {
		w.forget()
		w.done, w.stop = done, context.AfterFunc(ctx, w.interruptDuring(done))
	}
	w.set(done)
}

// end returns once interrupt is not running. Until the next begin, it is not called.
func (w *watch) end() { w.set(nil) }

func (w *watch) set(running <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = running
}

func (w *watch) interruptDuring(done <-chan struct{}) func() {
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.running == done {
			w.interrupt()
		}
	}
}

func (w *watch) forget() {
	if w.stop != nil {
		w.stop()
	}
}
