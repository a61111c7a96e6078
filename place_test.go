package ccl_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/launch/port"
	"github.com/ccl/ccl/internal/test/simulator"
)

func places(c *ccl.Comm) (all []ccl.Place) {
	for rank := range c.Size() {
		all = append(all, c.Place(rank))
	}
	return all
}

func TestPlaceNumbersTheHostsOfEachCommunicator(t *testing.T) {
	at := func(node, host, device int) ccl.Place {
		return ccl.Place{Node: node, Host: fmt.Sprint("host", host), Backend: "fake", Device: device}
	}
	require.NoError(t, shared.run(5, func(ctx context.Context, c *ccl.Comm) error {
		assert.Equal(t, []ccl.Place{at(0, 7, 0), at(1, 3, 0), at(0, 7, 1), at(2, 5, 0), at(1, 3, 1)}, places(c))
		reversed, err := c.Split(ctx, 0, -c.Rank())
		if err != nil {
			return err
		}
		defer reversed.Close()
		assert.Equal(t, []ccl.Place{at(0, 3, 1), at(1, 5, 0), at(2, 7, 1), at(0, 3, 0), at(2, 7, 0)}, places(reversed))
		assert.Equal(t, c.Device(), reversed.Place(reversed.Rank()).Device)

		local, err := c.Split(ctx, c.Place(c.Rank()).Node, 0)
		if err != nil {
			return err
		}
		assert.Equal(t, []int{2, 2, 2, 1, 2}[c.Rank()], local.Size())
		assert.NoError(t, local.Close())
		assert.Equal(t, at(0, []int{7, 3, 7, 5, 3}[c.Rank()], 0), local.Place(0), "it works after Close")
		return c.Barrier(ctx)
	}, onHosts(7, 3, 7, 5, 3)))
}

func TestPlaceOutOfRange(t *testing.T) {
	name, err := os.Hostname()
	require.NoError(t, err)
	nowhere := ccl.Place{Node: -1, Device: -1}
	assert.Equal(t, nowhere, (*ccl.Comm)(nil).Place(0))
	require.NoError(t, goroutines.run(2, func(_ context.Context, c *ccl.Comm) error {
		assert.Equal(t, []ccl.Place{nowhere, {Host: name, Backend: "fake", Device: 1}, nowhere}, []ccl.Place{c.Place(-1), c.Place(1), c.Place(2)})
		return nil
	}))
}

func TestPlaceKnowsOtherRanksBackendsAndDevices(t *testing.T) {
	master, err := port.Reserve()
	require.NoError(t, err)
	defer master.Release()
	other := simulator.New(simulator.Library{})
	options := [][]ccl.Option{{quiet, ccl.WithDevice(6)}, {quiet, func(s *config.Settings) { s.Instance = other }}}
	seen := make(chan []ccl.Place)
	for rank := range options {
		go func() {
			c, err := ccl.Join(t.Context(), master.Addr(), rank, 2, options[rank]...)
			assert.NoError(t, err)
			assert.NoError(t, c.Barrier(t.Context()))
			assert.NoError(t, c.Close())
			seen <- places(c)
		}()
	}
	name, err := os.Hostname()
	require.NoError(t, err)
	for range options {
		assert.Equal(t, []ccl.Place{{Host: name, Backend: "fake", Device: 6}, {Host: name, Backend: other.Name(), Device: 1}}, <-seen)
	}
}

func TestPlaceKeepsNoTableForEachRank(t *testing.T) {
	const n = 128
	var before, after runtime.MemStats
	steps := []*barrier{newBarrier(n), newBarrier(n), newBarrier(n), newBarrier(n)}
	require.NoError(t, goroutines.run(n, func(ctx context.Context, c *ccl.Comm) error {
		measure := func(stats *runtime.MemStats, steps []*barrier) {
			if steps[0].wait(ctx); c.Rank() == 0 {
				runtime.ReadMemStats(stats)
			}
			steps[1].wait(ctx)
		}
		measure(&before, steps)
		device := c.Place(n - 1).Device
		measure(&after, steps[2:])
		assert.Equal(t, n-1, device)
		return nil
	}))
	assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/n, uint64(8*n))
}
