package engine

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"sync"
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

func TestTransportSaysWhatCarriesTheData(t *testing.T) {
	for _, c := range []struct {
		hosts   []string
		tcpOnly bool
		want    string
	}{
		{[]string{"a", "a"}, false, "shared memory"},
		{[]string{"a", "a"}, true, "TCP"},
		{[]string{"a", "b"}, false, "TCP"},
		{[]string{"a", "b", "a"}, false, "shared memory and TCP"},
	} {
		onHosts(t, c.hosts, Config{TCPOnly: c.tcpOnly}, func(_ context.Context, e *Engine) {
			assert.Equal(t, c.want, e.Transport(), "%v", c)
		})
	}
}

func TestUnreadableHostInfoIsAnError(t *testing.T) {
	for _, sent := range [][]byte{nil, {1, 0}, {2, 0, 0, 0, 0, 0, 0, 0, 0, 0}} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		groups, err := control.Local(make([]control.Config, 2))
		require.NoError(t, err)
		var peer sync.WaitGroup
		peer.Go(func() {
			_, err := groups[1].Exchange(ctx, sent)
			assert.NoError(t, err)
		})
		_, err = New(ctx, groups[0], Config{})
		peer.Wait()
		cancel()
		groups[0].Leave(nil)
		groups[1].Leave(nil)

		require.ErrorContains(t, err, "rank 1 broke the protocol")
		assert.ErrorIs(t, err, hal.ErrPeer)
	}
}

func TestMemoryOfEachRankDoesNotGrowWithTheRanks(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2)) // so that both sizes use the central barrier
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	perRank := func(n int) float64 {
		groups, err := control.Local(make([]control.Config, n))
		require.NoError(t, err)
		engines := make([]*Engine, n)
		var ranks errgroup.Group
		for rank, group := range groups {
			defer group.Leave(nil)
			ranks.Go(func() (err error) {
				if engines[rank], err = New(t.Context(), group, Config{Logger: slog.New(slog.DiscardHandler)}); err != nil {
					return err
				}
				m := hal.HostMem(make([]byte, 8))
				return submit(t.Context(), engines[rank], hal.Op{Kind: hal.AllReduce, DType: hal.Int64, Reduce: hal.Sum, Count: 1, Dst: m, Src: m})
			})
		}
		require.NoError(t, ranks.Wait())
		with := heap()
		for rank, e := range engines {
			require.NoError(t, e.Close())
			engines[rank] = nil
		}
		return (with - heap()) / float64(n)
	}
	few, many := perRank(50), perRank(500)
	require.Greater(t, few, float64(2*copyLimit), "the slots alone are that large")
	assert.Less(t, many, 1.15*few) // one word for each pair of ranks would add a fifth
}
