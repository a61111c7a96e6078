package verify

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/ccl/ccl"
)

// Totals adds up counts, which are not negative, over all ranks, and returns how many ranks that was: only this one
// if c refuses to gather them. As c is under test, no total is taken to be less than this rank's own count.
func Totals(ctx context.Context, c *ccl.Comm, counts []int) (sums []int, ranks int, err error) {
	sums = slices.Clone(counts)
	all := make([]int, c.Size()*len(counts))
	if err := c.AllGather(ctx, ccl.Slice(all), ccl.Slice(counts)); errors.Is(err, ccl.ErrUnsupported) {
		return sums, 1, nil
	} else if err != nil {
		return nil, 0, err
	}
	for i, count := range all {
		if i/len(counts) != c.Rank() && count > 0 {
			sums[i%len(counts)] += min(count, math.MaxInt/c.Size())
		}
	}
	return sums, c.Size(), nil
}

// Backends lists the ranks' distinct backends, in order of first appearance: only this rank's if c refuses to gather.
func Backends(ctx context.Context, c *ccl.Comm) (names []string, err error) {
	const width = 64
	mine, all := make([]byte, width), make([]byte, width*c.Size())
	copy(mine, c.Backend())
	if err := c.AllGather(ctx, ccl.Slice(all), ccl.Slice(mine)); errors.Is(err, ccl.ErrUnsupported) {
		return []string{c.Backend()}, nil
	} else if err != nil {
		return nil, err
	}
	for padded := range slices.Chunk(all, width) {
		if name := strings.TrimRight(string(padded), "\x00"); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}
