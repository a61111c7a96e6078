package ddp

import (
	"context"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// BroadcastBytes returns a copy of root's data on every rank. The others need not know its length, and their data
// is ignored.
func BroadcastBytes(ctx context.Context, c *ccl.Comm, data []byte, root int) ([]byte, error) {
	ctx, c, err := enterRooted(ctx, c, "ddp.BroadcastBytes", root)
	if err != nil {
		return nil, err
	}
	return broadcastBytes(ctx, c, data, root)
}

func broadcastBytes(ctx context.Context, c *ccl.Comm, data []byte, root int) ([]byte, error) {
	if c.Rank() != root {
		data = nil
	}
	all, err := host.AllGather(ctx, c, data)
	if err != nil {
		return nil, err
	}
	return all[root], nil
}

// GatherBytes returns every rank's data, of any lengths, in rank order on root, and nil on the other ranks.
func GatherBytes(ctx context.Context, c *ccl.Comm, data []byte, root int) ([][]byte, error) {
	ctx, c, err := enterRooted(ctx, c, "ddp.GatherBytes", root)
	if err != nil {
		return nil, err
	}
	return gatherBytes(ctx, c, data, root)
}

func gatherBytes(ctx context.Context, c *ccl.Comm, data []byte, root int) ([][]byte, error) {
	parts := make([][]byte, c.Size())
	parts[root] = data
	all, err := host.AllToAll(ctx, c, parts)
	if c.Rank() != root {
		all = nil
	}
	return all, err
}

// AllGatherBytes is [GatherBytes] with the result on every rank.
func AllGatherBytes(ctx context.Context, c *ccl.Comm, data []byte) ([][]byte, error) {
	ctx, c, err := enter(ctx, c, "ddp.AllGatherBytes")
	if err != nil {
		return nil, err
	}
	return host.AllGather(ctx, c, data)
}

// enterRooted is enter for a call in which all ranks must name the same valid root.
func enterRooted(ctx context.Context, c *ccl.Comm, label string, root int) (context.Context, *ccl.Comm, error) {
	ctx, c, err := enter(ctx, c, label)
	if err != nil {
		return nil, nil, err
	}
	roots := make([]int, c.Size())
	if err := c.OnHost().AllGather(ctx, ccl.Slice(roots), ccl.Slice([]int{root})); err != nil {
		return nil, nil, err
	}
	return ctx, c, checkRoots(c.Size(), func(rank int) int { return roots[rank] })
}
