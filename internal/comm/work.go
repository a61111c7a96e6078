package comm

import "sync"

// Work is the outcome of a job that runs in the background. Its rank's mutex guards it.
type Work struct {
	comm     *Comm
	err      error
	changed  sync.Cond
	done     chan struct{} // made when first asked for
	starter  uintptr       // the goroutine that issued it, if it is an unlabelled collective
	finished bool
}

func (w *Work) init(c *Comm) *Work {
	w.comm, w.changed.L = c, &c.mu
	return w
}

// Comm returns the communicator that the work was given to, or nil if it was given to none.
func (w *Work) Comm() *Comm { return w.comm }

// Wait returns the outcome once there is one.
func (w *Work) Wait() error {
	w.comm.mu.Lock()
	defer w.comm.mu.Unlock()
	return w.awaitLocked()
}

func (w *Work) awaitLocked() error {
	for !w.finished {
		w.claimLocked()
		w.comm.awaited.Store(true)
		w.changed.Wait()
	}
	return w.err
}

// Done returns a channel that is closed once there is an outcome.
func (w *Work) Done() <-chan struct{} {
	w.comm.mu.Lock()
	defer w.comm.mu.Unlock()
	if w.done == nil {
		if w.finished {
			return Finished
		}
		w.done = make(chan struct{})
		w.claimLocked()
	}
	return w.done
}

func (w *Work) claimLocked() {
	if w.starter != 0 && w.starter == goroutine() {
		w.comm.claimed = w
	}
}

// Finished is a closed channel.
var Finished = func() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

func (w *Work) finishLocked(err error) {
	if w.err, w.finished = err, true; w.comm.claimed == w {
		w.comm.claimed = nil
	}
	w.changed.Broadcast()
	if w.done != nil {
		close(w.done)
	}
}
