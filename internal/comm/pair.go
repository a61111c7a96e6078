package comm

import (
	"context"
	"fmt"
	"math"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm/health"
)

// Pair returns a communicator of this rank and peer, which shares no queue, memory or health with c.
func (c *Comm) Pair(ctx context.Context, peer, key int) (*Comm, error) {
	switch {
	case ctx == nil:
		return nil, errNilContext
	case peer < 0 || peer >= c.Size() || peer == c.Rank():
		return nil, fmt.Errorf("%w: the peer is %d; it must be another of the %d ranks", hal.ErrInvalid, peer, c.Size())
	case key < 0 || key > math.MaxInt32:
		return nil, fmt.Errorf("%w: the key is %d; it must be from 0 to %d", hal.ErrInvalid, key, math.MaxInt32)
	case c.memory.Device() != nil:
		return nil, fmt.Errorf("%w: calls in no common order can deadlock on an accelerator; use Split or Fork", hal.ErrUnsupported)
	}
	ranks := []int{min(c.Rank(), peer), max(c.Rank(), peer)}
	id := 1<<63 | uint64(key)<<32 | uint64(ranks[0])<<16 | uint64(ranks[1]) // the top bit tells it from those of Divide
	if _, used := c.pairs.LoadOrStore(id, nil); used {
		return nil, fmt.Errorf("%w: the key %d has been used with rank %d before", hal.ErrInvalid, key, peer)
	}

	ctx, cancel := Limit(ctx, c.settings.Timeout)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	ctl, err := c.group.Sub(ctx, id, ranks)
	if err == nil {
		var pair *Comm
		if pair, err = c.setup.Connect(ctx, ctl); err == nil {
			return pair, nil
		}
		err = renumber(err, ranks)
	}
	if c.ctx.Err() != nil {
		<-c.broken
		return nil, c.Err()
	}
	return nil, withCause(ctx, health.Classify(err))
}
