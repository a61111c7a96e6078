//go:build cgo && linux

package standin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// FailEachCall runs a small job once for each vendor function that it uses and each of several calls of that function,
// which is made to fail. The job must report that or be right regardless, and must leave nothing behind.
func (v Vendor) FailEachCall(t *testing.T) {
	m := Open(t, v.name())
	run := func() error { return ccl.Run(t.Context(), 2, tour, v.Options()...) }
	require.NoError(t, run())
	require.True(t, m.CheckClean(t))
	calls := m.Calls()
	require.Greater(t, len(calls), 20, "the tour misses the library")

	for _, call := range slices.Sorted(maps.Keys(calls)) {
		for _, nth := range occasions(calls[call]) {
			m.Reset()
			m.Fail(call, nth)
			err := run()
			what := fmt.Sprintf("with call %d of %s failing: %v", nth, call, err)
			require.True(t, m.CheckClean(t, what))
			switch {
			case m.Failures() == 0: // the number of polls varies
				require.NoError(t, err, what)
			case err == nil:
				require.True(t, nth > 1 || slices.Contains(v.Quiet, call), what)
			default:
				require.ErrorContains(t, err, call, what)
				require.True(t, errors.Is(err, ccl.ErrBackend) || errors.Is(err, ccl.ErrUnavailable) || errors.Is(err, ccl.ErrPeer), what)
			}
		}
	}
}

// occasions picks the calls to fail out of count: all of a few, and of more the first, the last and an even spread.
func occasions(count int) []int {
	picks := 6
	if testing.Short() {
		picks = 2
	}
	var nths []int
	for i := range picks {
		nths = append(nths, 1+i*(count-1)/(picks-1))
	}
	return slices.Compact(nths)
}

// tour takes one of two ranks through every kind of call, and checks the results that depend on a wait.
func tour(ctx context.Context, c *ccl.Comm) error {
	const n = 4
	rank := int32(c.Rank())
	memory, err := c.Alloc(32*n, ccl.Int32)
	if err != nil {
		return err
	}
	used := 0
	next := func(parts int) ccl.Buffer {
		used += parts * n
		return memory.Sub(used-parts*n, used)
	}
	one, two, sum := next(1), next(2), next(1)
	values := slices.Repeat([]int32{rank + 1}, n)
	if err := c.Copy(ctx, one, ccl.Slice(values)); err != nil {
		return err
	}

	var all, again ccl.Batch
	all.Send(one, 1-c.Rank())
	all.Recv(next(1), 1-c.Rank())
	all.AllReduce(sum, one, ccl.Sum)
	all.Reduce(next(1), one, ccl.Max, 1)
	all.Broadcast(next(1), 0)
	all.AllGather(next(2), one)
	all.AllGatherV(next(2), one, []int{n, n})
	all.ReduceScatter(next(1), two, ccl.Sum)
	all.ReduceScatterV(next(1), two, []int{n, n}, ccl.Sum)
	all.Gather(next(2), one, 0)
	all.Scatter(next(1), two, 1)
	all.AllToAll(next(2), two)
	all.AllToAllV(next(2), two, []int{n, n}, []int{n, n})
	all.AllToAllVC(next(2), two, [][]int{{n, n}, {n, n}})
	all.Barrier()
	if err := c.Do(ctx, &all); err != nil {
		return err
	}
	again.AllReduce(sum, sum, ccl.Sum)
	work, err := c.Enqueue(ctx, 0, &again)
	if err != nil {
		return err
	}
	if err := work.Wait(); err != nil {
		return err
	}

	child, err := c.Split(ctx, 0, -c.Rank())
	if err != nil {
		return err
	}
	if err := errors.Join(child.AllReduce(ctx, ccl.Slice(values), sum, ccl.Sum), child.Close()); err != nil {
		return err
	}
	if want := slices.Repeat([]int32{(1 + 2) * 2 * 2}, n); !slices.Equal(values, want) {
		return fmt.Errorf("wrong result %v, want %v", values, want)
	}
	return c.Free(memory)
}
