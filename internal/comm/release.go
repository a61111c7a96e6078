package comm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl/hal"
)

// Release is the cause with which Run ends the context of the other ranks when one has failed.
// To a call it means ErrPeer, not that its own caller gave up.
type Release struct{ Rank int }

func (r *Release) Error() string { return fmt.Sprintf("rank %d of this Run has failed", r.Rank) }

func (r *Release) errorFor(c *Comm) *hal.PeerError {
	err := &hal.PeerError{Err: hal.ErrPeer, Text: r.Error()}
	for rank, m := range c.identities {
		if m.WorldRank == r.Rank {
			err.Peers = []int{rank}
		}
	}
	return err
}

func wasReleased(ctx context.Context) bool {
	var r *Release
	return ctx.Err() != nil && errors.As(context.Cause(ctx), &r)
}

// Limit applies timeout to ctx, unless it is 0 or ctx has a deadline.
func Limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has || timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
