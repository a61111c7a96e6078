// Package bridge carries out the calls of torch.distributed on ccl, for the Python package goccl.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
)

// ErrDestroyed is a call on a group that has been closed.
var ErrDestroyed = errors.New("the process group has been destroyed")

// A Group is one rank's end of a process group.
//
// PyTorch lets a message wait while collectives and other messages go on. So the collectives have one queue, and the
// messages from one rank to another have their own, on a pair whose key is the sender's rank.
type Group struct {
	rank, size int
	ranks      []int // as in Spec
	meeting    *storeMeeting
	ceiling    time.Duration // GOCCL_TIMEOUT, or 0
	timeout    atomic.Int64

	opening     context.Context // ends when the group is aborted or closed
	stopOpening context.CancelCauseFunc
	serving     sync.WaitGroup
	collectives *queue

	mu       sync.Mutex
	messages map[route]*queue
}

type route struct{ from, to int }

// Open returns a group that joins in the background.
func Open(spec Spec) *Group {
	setEnviron(spec.Environ)
	g := &Group{rank: spec.Rank, size: spec.Size, ranks: spec.Ranks, meeting: new(storeMeeting), messages: map[route]*queue{}}
	g.opening, g.stopOpening = context.WithCancelCause(context.Background())
	g.SetTimeout(time.Duration(spec.TimeoutMS) * time.Millisecond)
	if settings, err := config.Load[ccl.Option](os.Getenv); err == nil && os.Getenv("GOCCL_TIMEOUT") != "" { // Init reports err
		g.ceiling = settings.Timeout
	}
	g.collectives = g.serve(func() (*ccl.Comm, error) { return g.join(spec) }, g.explain)
	return g
}

// explain adds who the members are to an error that counts them from 0.
func (g *Group) explain(err error) error { return among(g.ranks, err) }

// among adds to err which of the job's ranks it means by 0, 1 and so on, unless it means just those.
func among(ranks []int, err error) error {
	if err == nil {
		return nil
	}
	for i, rank := range ranks {
		if i != rank {
			return fmt.Errorf("among the job's ranks %v, here counted from 0: %w", ranks, err)
		}
	}
	return err
}

// inJob returns a member's rank in the default group.
func (g *Group) inJob(rank int) int {
	if len(g.ranks) == 0 {
		return rank
	}
	return g.ranks[rank]
}

// SetTimeout sets the limit on the calls that have not begun.
func (g *Group) SetTimeout(timeout time.Duration) { g.timeout.Store(int64(timeout)) }

// limit gives ctx a call's own limit, or else the group's. A shorter GOCCL_TIMEOUT applies as it is.
func (g *Group) limit(ctx context.Context, limit time.Duration) context.Context {
	if limit <= 0 {
		limit = time.Duration(g.timeout.Load())
	}
	if g.ceiling > 0 && (limit <= 0 || g.ceiling < limit) {
		return ctx
	}
	return ccl.LimitCalls(ctx, limit)
}

// warnIfSlow logs what this rank waits for, when ccl would log a slow call. It is for the waits that are not calls.
func (g *Group) warnIfSlow(detail string) *time.Timer {
	after := 30 * time.Second
	for _, limit := range []time.Duration{time.Duration(g.timeout.Load()), g.ceiling} {
		if limit > 0 {
			after = min(after, limit/2)
		}
	}
	return time.AfterFunc(after, func() { slog.Warn("ccl: slow call", "rank", g.inJob(g.rank), "waited", after, "detail", detail) })
}

func (g *Group) serve(open func() (*ccl.Comm, error), explain func(error) error) *queue {
	q := newQueue(func(limit time.Duration) context.Context { return g.limit(context.Background(), limit) }, explain)
	g.serving.Go(func() { q.serve(open) })
	g.serving.Go(func() {
		<-g.opening.Done()
		if <-q.opened; q.err != nil {
			return
		}
		if cause := context.Cause(g.opening); errors.Is(cause, ErrDestroyed) {
			q.comm.Close()
		} else {
			q.comm.Abort(cause)
		}
	})
	return q
}

// Submit queues the call that words describe; see decode. With mayBlock it runs a collective on the caller's thread
// if no other is ahead, which saves waking two threads.
func (g *Group) Submit(words []int64, mayBlock bool) *Task {
	t := &Task{call: decode(words), done: make(chan struct{})}
	if g.push(t, mayBlock) {
		g.collectives.run(t)
	}
	return t
}

func (g *Group) push(t *Task, willing bool) (yours bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch c := &t.call; {
	case g.opening.Err() != nil:
		t.finish(context.Cause(g.opening))
	case c.kind != send && c.kind != recv:
		return g.collectives.push(t, willing)
	case c.peer < 0 || c.peer >= g.size || c.peer == g.rank:
		t.finish(fmt.Errorf("%s: %w: the peer is %d; it must be another of the %d ranks", kinds[c.kind], ccl.ErrInvalid, c.peer, g.size))
	case c.kind == send:
		g.queueOf(route{g.rank, c.peer}, c.peer).push(t, false)
	default:
		g.queueOf(route{c.peer, g.rank}, c.peer).push(t, false)
	}
	return false
}

func (g *Group) queueOf(r route, peer int) *queue {
	if g.messages[r] != nil {
		return g.messages[r]
	}
	open := func() (*ccl.Comm, error) {
		if <-g.collectives.opened; g.collectives.err != nil {
			return nil, g.collectives.err
		}
		message := fmt.Sprintf("the first message from rank %d to rank %d", g.inJob(r.from), g.inJob(r.to))
		late := fmt.Sprintf("rank %d had not called send for %s", g.inJob(peer), message)
		if peer == r.to {
			late = fmt.Sprintf("rank %d had not called recv for %s", g.inJob(peer), message)
		}
		defer g.warnIfSlow(late).Stop()
		pair, err := g.collectives.comm.Pair(g.limit(g.opening, 0), peer, r.from)
		switch {
		case errors.Is(err, context.DeadlineExceeded) && g.collectives.comm.Err() == nil:
			return nil, fmt.Errorf("%w: %s", context.DeadlineExceeded, late)
		case err != nil:
			return nil, fmt.Errorf("%s: %w", message, g.explain(err))
		}
		return pair, nil
	}
	ends := []int{g.inJob(min(r.from, r.to)), g.inJob(max(r.from, r.to))}
	g.messages[r] = g.serve(open, func(err error) error { return among(ends, err) })
	return g.messages[r]
}

// Abort ends the group's calls on every rank, with this reason.
func (g *Group) Abort(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopOpening(fmt.Errorf("the process group was aborted: %s", reason))
}

// Close ends the group's calls on this rank, and returns when no tensor is in use.
func (g *Group) Close() {
	g.mu.Lock()
	g.stopOpening(ErrDestroyed)
	queues := []*queue{g.collectives}
	for _, q := range g.messages {
		queues = append(queues, q)
	}
	g.mu.Unlock()
	for _, q := range queues {
		q.stop()
	}
	g.serving.Wait()
	for _, q := range queues {
		if q.err == nil {
			q.comm.Close()
		}
	}
}
