//go:build gloo && cgo

package gloo

import (
	"context"
	"sync"
)

// watch interrupts a call into Gloo when its context ends. It goes on watching between calls, to no effect,
// so that the next call with that context allocates nothing.
type watch struct {
	interrupt func()

	mu          sync.Mutex
	done        <-chan struct{} // of the watched context
	stop        func() bool
	running     bool
	interrupted bool
}

func (w *watch) begin(ctx context.Context) {
	done := ctx.Done()
	if done != w.done { // only the calling goroutine writes it
		w.forget()
		w.follow(ctx, done)
	}
	w.mu.Lock()
	w.running, w.interrupted = true, false
	w.mu.Unlock()
	if ctx.Err() != nil {
		w.fire(done)
	}
}

func (w *watch) follow(ctx context.Context, done <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.done, w.stop = done, context.AfterFunc(ctx, func() { w.fire(done) })
}

func (w *watch) fire(done <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running && w.done == done {
		w.interrupted = true
		w.interrupt()
	}
}

// end reports whether the call was interrupted. Until the next begin, interrupt is not called.
func (w *watch) end() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = false
	return w.interrupted
}

func (w *watch) forget() {
	if w.stop != nil {
		w.stop()
	}
}
