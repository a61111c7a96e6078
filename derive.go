package ccl

import (
	"context"

	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/config"
)

// derive returns the handle of a communicator that was made from c.
func (c *Comm) derive(child *comm.Comm) *Comm {
	derived := *c
	derived.c = child
	return &derived
}

// Split is a collective that gives each rank a communicator of the ranks with the same color, ordered by key and
// then by rank. A rank with a negative color gets nil and no error. The result outlives c and needs its own Close.
//
// It has the settings of c, but for those given by [WithName], [WithBufferSize] and [WithLogger]. Ranks of one color
// give the same name and size. Any other option is [ErrInvalid].
func (c *Comm) Split(ctx context.Context, color, key int, opts ...Option) (*Comm, error) {
	if c.absent() {
		return nil, errAbsent("Split")
	}
	options := make([]func(*config.Settings), len(opts))
	for i, option := range opts {
		options[i] = option
	}
	child, err := c.c.Split(ctx, color, key, options)
	if child == nil {
		return nil, c.wrap("Split", err)
	}
	return c.derive(child), nil
}

// Fork is a collective that returns a communicator with the same ranks, settings, device and memory, but a queue of its
// own, which those split from it share. Calls on different queues run at once, as when gradients are averaged by
// [Comm.Start] on a fork while the next layer's calls go on. The result outlives c and needs its own Close.
//
// All ranks must issue the calls of the queues in one order. Another can deadlock on a device, and is [ErrMismatch].
// On a backend that cannot overlap safely, the calls take turns. On NCCL from 2.26 with NCCL_LAUNCH_ORDER_IMPLICIT=1,
// a rank that has forked overlaps them by having Start put device buffers on a stream, as [Comm.Enqueue] does.
func (c *Comm) Fork(ctx context.Context) (*Comm, error) {
	if c.absent() {
		return nil, errAbsent("Fork")
	}
	fork, err := c.c.Fork(ctx)
	if err != nil {
		return nil, c.wrap("Fork", err)
	}
	return c.derive(fork), nil
}

// Shrink returns a communicator of the ranks that call it, in their old order, and their ranks in c.
// It is how the survivors of a failure carry on. Close c afterwards; its device memory stays valid.
//
// Rank 0 decides who survives, so it must be alive, and two groups never form. It waits for the ranks that it
// knows to be alive until ctx or the timeout ends; a latecomer gets [ErrPeer]. If c is not broken and a rank
// keeps the others waiting for a second, c is broken then, which releases that rank from any other call.
// It is also broken if a rank is left out while c has work outstanding.
func (c *Comm) Shrink(ctx context.Context) (next *Comm, oldRanks []int, err error) {
	if c.absent() {
		return nil, nil, errAbsent("Shrink")
	}
	child, oldRanks, err := c.c.Shrink(ctx)
	if err != nil {
		return nil, nil, c.wrap("Shrink", err)
	}
	return c.derive(child), oldRanks, nil
}
