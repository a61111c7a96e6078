package comm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/comm/memory"
	"github.com/ccl/ccl/internal/comm/order"
	"github.com/ccl/ccl/internal/executor/lower"
)

// job is a call from the moment it is accepted until it has finished. Jobs are used again.
type job struct {
	health.Call
	comm  *Comm
	at    call.Rank
	lease memory.Lease

	ctx   context.Context
	watch *contextWatch // on ctx; nil if that cannot end
	limit time.Duration // on its time; 0 is none
	use   lower.Use
	then  func(context.Context) error // the rest of a Split
	work  *Work                       // nil for a blocking call that its own goroutine performs

	keys []order.Key // if it is in the graph of a Run

	state  streamState
	ticket hal.Ticket
}

// streamState is how far Enqueue has got with a job that goes on a caller's stream.
type streamState uint8

const (
	notOnStream streamState = iota
	awaitingTurn
	submitting
	submitted // or it has failed to
)

func (j *job) init(c *Comm) *job {
	j.comm, j.lease = c, c.memory.NewLease()
	j.at = call.Rank{Rank: c.Rank(), Size: c.Size(), Memory: &j.lease}
	return j
}

// build checks requests, and makes them the job's operations.
func (j *job) build(requests []call.Request, use Use) error {
	err := j.Build(requests, &j.at)
	switch {
	case err != nil:
	case use.Engine && (use.Enqueue || slices.ContainsFunc(j.Ops, func(op hal.Op) bool { return op.Dst.Addr|op.Src.Addr != 0 })):
		err = fmt.Errorf("%w: the handle from OnHost takes Go slices only, and has no Enqueue", hal.ErrInvalid)
	case use.Enqueue:
		err = j.OnDevice()
	}
	return err
}

// unlabelledCollective reports whether nothing but the order of calls says which of the other ranks' jobs is j's.
func (j *job) unlabelledCollective() bool { return len(j.Ops) > j.Messages && j.Label == "" }

// forget drops the job's hold on the caller's buffers.
func (j *job) forget() {
	j.Forget()
	j.lease.Release()
}

// jobList is a queue of jobs.
type jobList struct {
	items []*job
	head  int
}

func (q *jobList) empty() bool { return len(q.items) == q.head }

func (q *jobList) first() *job {
	if q.empty() {
		return nil
	}
	return q.items[q.head]
}

func (q *jobList) push(j *job) {
	if q.head > len(q.items)/2 {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, j)
}

func (q *jobList) remove(j *job) {
	if i := slices.Index(q.items[q.head:], j); i == 0 {
		q.items[q.head] = nil
		q.head++
	} else if i > 0 {
		q.items = slices.Delete(q.items, q.head+i, q.head+i+1)
	}
}
