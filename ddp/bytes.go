package ddp

import (
	"context"
	"slices"

	"github.com/ccl/ccl"
)

// BroadcastBytes returns a copy of root's data on every rank. The others need not know its length, and their data
// is ignored.
func BroadcastBytes(ctx context.Context, c *ccl.Comm, data []byte, root int) ([]byte, error) {
	c, err := enter(ctx, c)
	if err != nil {
		return nil, err
	}
	lengths, err := exchangeLengths(ctx, c, len(data), root)
	if err != nil {
		return nil, err
	}
	result := make([]byte, lengths[root])
	if c.Rank() == root {
		copy(result, data)
	}
	if err := c.Broadcast(ctx, ccl.Slice(result), root); err != nil {
		return nil, err
	}
	return result, nil
}

// GatherBytes returns every rank's data, of any lengths, in rank order on root, and nil on the other ranks.
func GatherBytes(ctx context.Context, c *ccl.Comm, data []byte, root int) ([][]byte, error) {
	c, err := enter(ctx, c)
	if err != nil {
		return nil, err
	}
	lengths, err := exchangeLengths(ctx, c, len(data), root)
	if err != nil {
		return nil, err
	}
	if c.Rank() != root {
		clear(lengths)
	}
	whole, parts := room(lengths)
	sends := make([]int, c.Size())
	sends[root] = len(data)
	if err := c.AllToAllV(ctx, ccl.Slice(whole), ccl.Slice(data), lengths, sends); err != nil || c.Rank() != root {
		return nil, err
	}
	return parts, nil
}

// AllGatherBytes is [GatherBytes] with the result on every rank.
func AllGatherBytes(ctx context.Context, c *ccl.Comm, data []byte) ([][]byte, error) {
	c, err := enter(ctx, c)
	if err != nil {
		return nil, err
	}
	lengths, err := exchangeLengths(ctx, c, len(data), 0)
	if err != nil {
		return nil, err
	}
	whole, parts := room(lengths)
	if err := c.AllGatherV(ctx, ccl.Slice(whole), ccl.Slice(data), lengths); err != nil {
		return nil, err
	}
	return parts, nil
}

// exchangeLengths returns every rank's length, once all have named the same valid root.
func exchangeLengths(ctx context.Context, c *ccl.Comm, length, root int) ([]int, error) {
	all := make([]int64, 2*c.Size())
	if err := c.AllGather(ctx, ccl.Slice(all), ccl.Slice([]int64{int64(length), int64(root)})); err != nil {
		return nil, err
	}
	if err := checkRoots(c.Size(), func(rank int) int { return int(all[2*rank+1]) }); err != nil {
		return nil, err
	}
	var lengths []int
	for pair := range slices.Chunk(all, 2) {
		if pair[0] < 0 {
			return nil, mismatch("rank %d is in another call", len(lengths))
		}
		lengths = append(lengths, int(pair[0]))
	}
	return lengths, nil
}

// room returns memory for strings of the given lengths, whole and in parts. Appending to a part spares the next.
func room(lengths []int) (whole []byte, parts [][]byte) {
	total := 0
	for _, n := range lengths {
		total += n
	}
	whole = make([]byte, total)
	rest := whole
	for _, n := range lengths {
		parts, rest = append(parts, rest[:n:n]), rest[n:]
	}
	return whole, parts
}
