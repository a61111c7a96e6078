package bridge

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/ccl/ccl"
)

// A Task is a call that has been submitted.
type Task struct {
	call call
	err  error
	done chan struct{}
}

// Text returns the text of a task's error, for users who know a limit as PyTorch's timeout.
func Text(err error) string {
	return strings.ReplaceAll(err.Error(), " from LimitCalls)", " timeout from PyTorch)")
}

// Failed returns a task that has ended with err.
func Failed(err error) *Task {
	t := &Task{done: make(chan struct{})}
	t.finish(err)
	return t
}

func (t *Task) finish(err error) {
	t.err = err
	close(t.done)
}

// Wait waits up to limit for the task to end. Once it has, its tensors are not touched again.
func (t *Task) Wait(limit time.Duration) (ended bool, err error) {
	select {
	case <-t.done:
		return true, t.err
	default:
		if limit == 0 {
			return false, nil
		}
	}
	select {
	case <-t.done:
		return true, t.err
	case <-time.After(limit):
		return false, nil
	}
}

// A queue runs tasks one after another, on a communicator that it opens first.
type queue struct {
	limited func(limit time.Duration) context.Context // gives the context of a call
	explain func(error) error                         // adds to a call's error

	opened chan struct{} // closed once comm and err are set
	comm   *ccl.Comm
	err    error

	mu      sync.Mutex
	changed sync.Cond
	tasks   []*Task
	busy    bool // it is opening, or a task is running
	stopped bool
}

func newQueue(limited func(time.Duration) context.Context, explain func(error) error) *queue {
	q := &queue{limited: limited, explain: explain, opened: make(chan struct{}), busy: true}
	q.changed.L = &q.mu
	return q
}

// push adds a task. If the caller is willing and nothing is ahead, it returns true instead, and the caller must run it.
func (q *queue) push(t *Task, willing bool) (yours bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if willing && !q.busy && len(q.tasks) == 0 {
		q.busy = true
		return true
	}
	q.tasks = append(q.tasks, t)
	q.changed.Signal()
	return false
}

// stop makes serve return once no task is left.
func (q *queue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.changed.Signal()
}

// pop returns the next task to run, or nil if there will be none.
func (q *queue) pop() *Task {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.busy || len(q.tasks) == 0 {
		if q.stopped && !q.busy {
			return nil
		}
		q.changed.Wait()
	}
	t := q.tasks[0]
	q.tasks[0], q.tasks, q.busy = nil, q.tasks[1:], true
	return t
}

func (q *queue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy = false; q.stopped || len(q.tasks) > 0 {
		q.changed.Signal()
	}
}

func (q *queue) run(t *Task) {
	err := q.err
	if err == nil {
		err = q.explain(t.call.run(q.limited(t.call.limit), q.comm))
	}
	q.release()
	t.finish(err)
}

func (q *queue) serve(open func() (*ccl.Comm, error)) {
	q.comm, q.err = open()
	close(q.opened)
	q.release()
	for t := q.pop(); t != nil; t = q.pop() {
		q.run(t)
	}
}
