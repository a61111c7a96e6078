package engine

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// Processes differ in their GOMAXPROCS and in how many ranks they hold, so one may be oversubscribed and another not.
func TestRanksCutAlikeWhenOnlySomeAreOversubscribed(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	groups, err := control.Local(make([]control.Config, 2))
	require.NoError(t, err)
	var ranks errgroup.Group
	for rank, world := range groups {
		defer world.Leave(nil)
		ranks.Go(func() error {
			group, err := world.Sub(ctx, 1, []int{0, 1}) // for a list of members of its own
			if err != nil {
				return err
			}
			t.Cleanup(func() { group.Leave(nil) })
			if rank == 0 {
				group.Members()[1].Process = "another"
			}
			e, err := New(ctx, group, Config{Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			defer e.Close()

			values, want := make([]int32, 40_000), make([]int32, 40_000)
			for i := range values {
				values[i], want[i] = int32(i), int32(2*i)
			}
			m := hal.Mem{Ptr: unsafe.Pointer(&values[0]), Size: 4 * len(values)}
			_, err = e.Submit(ctx, 0, []hal.Op{{Kind: hal.AllReduce, DType: hal.Int32, Reduce: hal.Sum, Count: len(values), Dst: m, Src: m}})
			assert.True(t, slices.Equal(want, values), "rank %d has a wrong sum", rank)
			return err
		})
	}
	require.NoError(t, ranks.Wait())
}
