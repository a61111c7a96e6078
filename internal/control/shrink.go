package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// A shrinkStep is what a vote says.
type shrinkStep uint8

const (
	shrinkEnter    shrinkStep = iota // count me in
	shrinkHurry                      // my time is nearly up: decide now
	shrinkWithdraw                   // count me out, and do not wait for me
)

const (
	// maxShrinkMargin is the most of its time that a caller keeps for making the new group.
	maxShrinkMargin = 5 * time.Second
	// formTimeout bounds the making of the group once the survivors are known.
	formTimeout = 30 * time.Second
)

// Shrink goes in rounds, so that survivors whose new group failed can try again. Only those of one round may enter
// the next, which keeps two separate groups from ever forming.
type shrinkState struct {
	round     uint64 // rounds decided
	survivors []int  // of the last round; meaningless before the first
	withdrawn bool   // the coordinator has confirmed this rank's withdrawal

	callers map[int]bool // on the coordinator: true for entered, false for withdrawn
}

func (s *shrinkState) eligible(rank int) bool {
	_, found := slices.BinarySearch(s.survivors, rank)
	return found || s.round == 0
}

// Shrink makes a group of the ranks that call it, in their old order, and returns their ranks in g. The coordinator decides,
// even if its own rank does not call: when every rank has called, left or been lost, or else shortly before the
// first caller's deadline. A rank that comes later gets hal.ErrPeer, as do all if the coordinator has gone. A caller whose
// ctx is cancelled is left out. Shrink works after Fail.
func (g *Group) Shrink(ctx context.Context) (next *Group, oldRanks []int, err error) {
	round, survivors, err := g.vote(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The others count on this rank now, whatever becomes of ctx.
	forming, cancel := context.WithTimeout(context.WithoutCancel(ctx), formTimeout)
	defer cancel()
	if next, err = g.sub(forming, subKey{forShrink, round}, survivors); err != nil {
		return nil, nil, err
	}
	return next, survivors, nil
}

func (g *Group) vote(ctx context.Context) (round uint64, survivors []int, err error) {
	if err := ctx.Err(); err != nil {
		return 0, nil, err
	}
	early := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		early, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/5, maxShrinkMargin)))
		defer cancel()
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	s := &g.shrink
	round, s.withdrawn = s.round, false
	over := func() bool { return s.round > round || !s.eligible(g.rank) || s.withdrawn || g.isGone(g.coordinator) }
	step := func(ctx context.Context, what shrinkStep) error {
		g.routes[g.coordinator].send(&voteMsg{round, what})
		return g.await(ctx, over)
	}
	if err = step(early, shrinkEnter); errors.Is(err, context.DeadlineExceeded) {
		err = step(ctx, shrinkHurry)
	}
	if err != nil {
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), lingerTimeout)
		defer cancel()
		_ = step(brief, shrinkWithdraw)
	}
	switch {
	case g.closed:
		return 0, nil, errClosed
	case !s.eligible(g.rank):
		return 0, nil, blame(hal.ErrPeer, slices.Clone(s.survivors), "this rank came too late: %s went on without it", call.Ranks(s.survivors))
	case s.round > round:
		return round, slices.Clone(s.survivors), nil
	case s.withdrawn:
		return 0, nil, err
	case err != nil:
		return 0, nil, blame(err, []int{g.coordinator}, "rank %d, which decides who survives, did not answer", g.coordinator)
	}
	cause := g.goneError(g.coordinator)
	cause.Text = fmt.Sprintf("rank %d decides who survives, and %s", g.coordinator, cause.Text)
	return 0, nil, cause
}

func (g *Group) onVote(rank int, m *voteMsg) {
	s := &g.shrink
	if m.Round != s.round || !s.eligible(rank) {
		return // the decision is on its way to that rank
	}
	if s.callers == nil {
		s.callers = map[int]bool{}
	}
	s.callers[rank] = m.Step != shrinkWithdraw
	if m.Step == shrinkWithdraw {
		g.routes[rank].send(&withdrawnMsg{})
	}
	g.decideShrink(m.Step == shrinkHurry)
}

// decideShrink ends the round, on the coordinator, if there is nobody or no time left to wait for.
func (g *Group) decideShrink(now bool) {
	s := &g.shrink
	if s.callers == nil {
		return
	}
	var survivors []int
	for rank := range g.Size() {
		entered, called := s.callers[rank]
		switch {
		case g.isGone(rank) || !s.eligible(rank):
		case entered:
			survivors = append(survivors, rank)
		case !called && !now:
			return
		}
	}
	if s.callers = nil; survivors != nil {
		m := &survivorsMsg{s.round, survivors}
		g.relay(m, g.rank)
		g.routes[g.rank].send(m)
	}
}
