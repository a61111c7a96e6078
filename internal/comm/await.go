package comm

import (
	"context"
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Await is a barrier on the host in which only root has a time limit. That is enough to bound the wait once root has
// entered, because its failure reaches the others.
func (c *Comm) Await(ctx context.Context, root int) error {
	if root < 0 || root >= c.Size() {
		return c.refuseBarrier(fmt.Errorf("%w: root %d is not one of the %d ranks", hal.ErrInvalid, root, c.Size()))
	}
	return c.do(ctx, oneBarrier, Use{Engine: true}, &special{mark: call.AwaitMark(root), idle: root != c.Rank()})
}
