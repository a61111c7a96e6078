package elastic

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl"
)

// Group is one process's place among the members for as long as they stay the same.
// It is valid until the training function returns, and is for one goroutine at a time.
type Group struct {
	member *member
	ctx    context.Context // of Run
	number int
	comm   *ccl.Comm
	onHost *ccl.Comm // which every product has, and which leaves no work on a device when it fails
	broken <-chan struct{}
	over   error // why no more steps can be committed

	admitting      atomic.Bool     // on rank 0, a newcomer is waiting
	given, labeled context.Context // the latest Commit's, kept so that the next allocates nothing
}

func (m *member) newGroup(ctx context.Context, c *ccl.Comm) *Group {
	return &Group{member: m, ctx: ctx, number: m.group, comm: c, onHost: c.OnHost(), broken: c.Broken()}
}

// Comm returns the group's communicator. Ranks are in order of seniority.
func (g *Group) Comm() *ccl.Comm { return g.comm }

// Step returns the number of steps in the state: those that the job began with, and the commits of all groups since.
// Pass it to ddp.Sampler.Batch.
func (g *Group) Step() int { return g.member.Step }

// Commit is a collective that runs update on every survivor or on none, and counts the step. update is the only place
// where the state may change. It involves no other rank, and leaves no work running on the device. If it fails,
// this process leaves the job.
//
// If the group fails meanwhile, Commit waits for the next, which decides whether update runs. The result is then
// [ErrChanged]. It is also that on all ranks, after update, if newcomers are waiting. [Group.Step] tells whether update ran.
func (g *Group) Commit(ctx context.Context, update func() error) error {
	m := g.member
	switch {
	case g.over != nil:
		return g.over
	case ctx == nil || update == nil:
		return invalid("the context or the update is nil")
	}
	select {
	case <-g.broken: // the caller may have overlooked a failure, and so have nothing to update with
		g.over = g.comm.Err()
		return g.over
	default:
	}
	if g.admitting.Load() {
		g.announceEnd()
	}
	if ctx != g.given {
		g.given, g.labeled = ctx, ccl.LabelCalls(ctx, "elastic: Commit")
	}
	if err := g.onHost.Barrier(g.labeled); err != nil {
		g.over = g.settle(err, update)
		return g.over
	}
	if g.over = g.apply(update); g.over != nil {
		return g.over
	}
	if m.pingServer != nil {
		if n := m.pingServer.notice.Load(); n != nil && *n == (notice{g.number, m.Step}) {
			g.over = ErrChanged
		}
	}
	m.Step++
	m.failures = failures{}
	return g.over
}

var errInUpdate error = leaving{errors.New("elastic: an update has panicked, or has called Commit")}

func (g *Group) apply(update func() error) error {
	g.over = errInUpdate
	if err := update(); err != nil {
		return leaving{err}
	}
	return nil
}

// settle ends a Commit whose barrier has failed here, and may have been passed elsewhere.
func (g *Group) settle(failure error, update func() error) error {
	m := g.member
	if m.pingServer == nil || !recoverable(failure) {
		return leaving{failure}
	}
	m.Pending = true
	m.noteFailure(failure)
	next, err := m.nextRoster(g.ctx)
	if err != nil {
		return leaving{err}
	}
	if after := m.standing; after.follow(next, m.pingServer.ID) {
		if err := g.apply(update); err != nil {
			return err
		}
		m.failures = failures{}
	}
	m.follow(next)
	return fmt.Errorf("%w: %w", ErrChanged, failure)
}

// outcome returns what the training function's result means, even if that has dropped the error of a Commit.
func (g *Group) outcome(err error) error {
	if g.over != nil && (err == nil || recoverable(err)) {
		err = g.over
	}
	g.over = invalid("the group was used after its training function had returned")
	return err
}

// announceEnd tells all ranks that the coming Commit is the last. One that misses that finds the group gone in its next call.
func (g *Group) announceEnd() {
	m := g.member
	n := notice{g.number, m.Step}
	var calls errgroup.Group
	calls.SetLimit(64)
	for _, p := range m.roster.Members[1:] {
		calls.Go(func() error { return p.ping(g.ctx, m.heartbeat, n.encode(p.ID, m.store.sign)) })
	}
	if err := calls.Wait(); err != nil {
		m.logger.Debug("elastic: a member was not told of the newcomers", "error", err)
	}
	m.pingServer.notice.Store(&n)
}

// watchForNewcomers returns once one is waiting and can be reached, or ctx has ended.
func (g *Group) watchForNewcomers(ctx context.Context, l *candidateList) {
	defer l.detector.stop()
	for pace := newPace(10*time.Millisecond, 250*time.Millisecond); pace.sleep(ctx); {
		if l.list(ctx) != nil || l.read(ctx) != nil {
			continue // steps go on while the store is down
		}
		for _, c := range l.candidates {
			if l.detector.of(c.peer) == answering && l.last.rank(c.ID) < 0 {
				g.admitting.Store(true)
				return
			}
		}
	}
}
