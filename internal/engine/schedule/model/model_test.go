package model_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/model"
)

func layout(perHost ...int) *schedule.Layout {
	var hosts []int
	for host, ranks := range perHost {
		hosts = append(hosts, slices.Repeat([]int{host}, ranks)...)
	}
	return schedule.NewLayout(hosts)
}

func even(hosts, ranks int) *schedule.Layout { return layout(slices.Repeat([]int{ranks}, hosts)...) }

const vector = 1 << 20

// The expected values are the textbook's: steps, and vectors through one link.
func TestKnownCosts(t *testing.T) {
	type choice = schedule.Choice
	for _, c := range []struct {
		layout         *schedule.Layout
		choice         choice
		kind           hal.Kind
		steps, vectors float64
	}{
		{even(16, 1), choice{Algo: schedule.Ordered}, hal.AllReduce, 2, 2 * 15.0 / 16},
		{even(16, 1), choice{Algo: schedule.Ring}, hal.AllReduce, 30, 2 * 15.0 / 16},
		{even(16, 1), choice{Algo: schedule.HalvingDoubling}, hal.AllReduce, 8, 2 * 15.0 / 16},
		{even(2, 1), choice{Algo: schedule.HalvingDoubling}, hal.AllReduce, 1, 1},
		{even(64, 1), choice{Algo: schedule.BCube}, hal.AllReduce, 4, 2 * 63.0 / 64},
		{even(15, 1), choice{Algo: schedule.Tree}, hal.AllReduce, 6, 12},
		{even(5, 1), choice{Algo: schedule.Ring, Chunks: 8}, hal.Broadcast, 11, 11.0 / 8},
		{even(16, 1), choice{Algo: schedule.HalvingDoubling}, hal.Reduce, 4, 4},
		{even(4, 8), choice{Algo: schedule.Ordered}, hal.AllGather, 1, 8 * 24.0 / 32},
		{even(4, 8), choice{Algo: schedule.Ring, TwoLevel: true}, hal.AllGather, 3, 3.0 / 4},
		// Mapped by host, the three largest exchanges each way never touch the network.
		{even(4, 8), choice{Algo: schedule.HalvingDoubling}, hal.AllReduce, 4, 2 * 3.0 / 4},
	} {
		steps := model.Network{Latency: 1}.Time(c.layout, c.choice, c.kind, hal.Float32, vector)
		assert.InDelta(t, c.steps, steps.Seconds(), 1e-6, "steps of %v by %v", c.kind, c.choice)
		vectors := model.Network{Bandwidth: vector}.Time(c.layout, c.choice, c.kind, hal.Float32, vector)
		assert.InDelta(t, c.vectors, vectors.Seconds(), 1e-6, "bytes of %v by %v", c.kind, c.choice)
	}
}

func TestSlabsOverheadAndNarrowFloats(t *testing.T) {
	hosts := []int{0, 1, 2, 3}
	predict := func(n model.Network, a schedule.Algo, dt hal.DType, bytes int) float64 {
		return n.Predict(hosts, a, hal.ReduceScatter, dt, bytes).Seconds()
	}
	assert.InDelta(t, 3, predict(model.Network{Latency: 1}, schedule.Ordered, hal.Float32, 2*schedule.SlabBytes+4), 1e-6)
	assert.InDelta(t, 3, predict(model.Network{Overhead: 1}, schedule.Ordered, hal.Float32, vector), 1e-6)
	assert.InDelta(t, 0.75, predict(model.Network{Bandwidth: vector}, schedule.Ordered, hal.BFloat16, vector), 1e-6)
	assert.InDelta(t, 1.5, predict(model.Network{Bandwidth: vector}, schedule.Ring, hal.BFloat16, vector), 1e-6)
	hosts = []int{0, 0, 0, 0}
	assert.InDelta(t, 2.75, predict(model.Network{LocalLatency: 2, LocalBandwidth: vector}, schedule.Auto, hal.Float32, vector), 1e-6)
}

// Choose works from closed forms. This holds them against the steps themselves.
func TestAutoIsNearTheBest(t *testing.T) {
	n := model.Assumed()
	// The forms are roughest for short vectors on lopsided layouts.
	for l, slack := range map[*schedule.Layout]float64{
		even(2, 1): 1.2, even(7, 1): 1.2, even(2, 4): 1.2, even(6, 2): 1.2, layout(3, 2, 2): 1.4, layout(6, 6, 1): 1.7,
	} {
		for _, k := range schedule.Kinds() {
			for _, dt := range []hal.DType{hal.Float32, hal.BFloat16} {
				for _, bytes := range []int{16 << 10, 16 << 20} {
					auto := l.Choose(schedule.Auto, k, model.Widening(k, dt), bytes)
					got := n.Time(l, auto, k, dt, bytes).Seconds()
					for _, a := range schedule.Algos() {
						for _, c := range []schedule.Choice{{Algo: a}, {Algo: a, TwoLevel: true}, l.Choose(a, k, model.Widening(k, dt), bytes)} {
							assert.Less(t, got, slack*n.Time(l, c, k, dt, bytes).Seconds(),
								"%v of %d bytes of %v, %d ranks on %d hosts: %v against %v", k, bytes, dt, l.Size(), l.Hosts(), auto, c)
						}
					}
				}
			}
		}
	}
}
