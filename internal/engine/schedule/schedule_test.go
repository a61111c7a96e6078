package schedule

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

// Package check proves the plans correct, and package model tests their costs.

func even(hosts, ranks int) *Layout {
	all := make([]int, hosts*ranks)
	for rank := range all {
		all[rank] = rank / ranks
	}
	return NewLayout(all)
}

func TestNames(t *testing.T) {
	for _, a := range append(Algos(), Auto) {
		parsed, err := ParseAlgo(a.String())
		require.NoError(t, err)
		assert.Equal(t, a, parsed)
	}
	parsed, err := ParseAlgo("Halving_Doubling")
	require.NoError(t, err)
	assert.Equal(t, HalvingDoubling, parsed)
	_, err = ParseAlgo("star")
	assert.ErrorIs(t, err, hal.ErrInvalid)
	assert.ErrorContains(t, err, "auto, ordered, ring, halving-doubling, tree, bcube")
	assert.Equal(t, "two-level ring in 4 chunks", Choice{Ring, true, 4}.String())
}

func TestOrderedStaysFlat(t *testing.T) {
	for _, k := range Kinds() {
		for _, bytes := range []int{0, 1 << 10, 1 << 30} {
			assert.Equal(t, Choice{Algo: Ordered}, even(1, 200).Choose(Auto, k, 1, bytes))
			assert.Equal(t, Choice{Algo: Ordered}, even(100, 8).Choose(Ordered, k, 1, bytes))
		}
	}
}

func TestChooseObeys(t *testing.T) {
	for _, a := range Algos()[1:] {
		for _, k := range append(Kinds(), hal.AllGatherV, hal.ReduceScatterV) {
			for l, twoLevel := range map[*Layout]bool{even(1, 1): false, even(1, 4): false, even(4, 1): false, even(4, 4): true} {
				for _, bytes := range []int{0, 1 << 30} {
					c := l.Choose(a, k, 1, bytes)
					assert.Equal(t, a, c.Algo)
					assert.Equal(t, twoLevel, c.TwoLevel)
				}
			}
		}
	}
}

func TestAutoFollowsSizeLayoutAndType(t *testing.T) {
	assert.Equal(t, Ring, even(4, 8).Choose(Auto, hal.AllReduce, 1, 64<<20).Algo)
	assert.True(t, even(4, 8).Choose(Auto, hal.AllReduce, 1, 64<<10).TwoLevel)
	assert.Equal(t, BCube, even(512, 8).Choose(Auto, hal.AllReduce, 1, 1<<20).Algo)
	assert.Greater(t, even(8, 1).Choose(Auto, hal.Broadcast, 1, 64<<20).Chunks, uint8(1))
	assert.Equal(t, Choice{Algo: Ring, Chunks: 16}, even(4, 1).Choose(Auto, hal.Broadcast, 1, 16<<20), "a chain of 4 idles 3% of its time")

	// Two ranks a host: flat Ordered sends twice the bytes of two levels, but float8 would grow fourfold in those.
	l := even(4, 2)
	assert.NotEqual(t, Choice{Algo: Ordered}, l.Choose(Auto, hal.AllReduce, 1, 64<<20))
	assert.Equal(t, Choice{Algo: Ordered}, l.Choose(Auto, hal.AllReduce, 4, 64<<20))
}

func TestChooseAllocatesNothing(t *testing.T) {
	l := even(100, 8)
	assert.Zero(t, testing.AllocsPerRun(10, func() { l.Choose(Auto, hal.AllReduce, 2, 1<<20) }))
}

// A rank connects to the peers in its plan, so these are also its connections.
func TestPeersStayFew(t *testing.T) {
	l := even(2048, 8)
	for a, want := range map[Algo]int{Ring: 2, Tree: 3, HalvingDoubling: 11, BCube: 7 + 7 + 7 + 3} {
		for _, rank := range []int{0, 9, 7777, 16383} {
			var peers []int
			for _, s := range l.Timeline(Choice{Algo: a, TwoLevel: true}, hal.AllReduce, rank, 0).Steps {
				if l.Host(s.Peer) != l.Host(rank) && !slices.Contains(peers, s.Peer) {
					peers = append(peers, s.Peer)
				}
			}
			assert.NotEmpty(t, peers)
			assert.LessOrEqual(t, len(peers), want, a)
		}
	}
}

func BenchmarkChoose(b *testing.B) {
	l := even(16, 8)
	for b.Loop() {
		l.Choose(Auto, hal.AllReduce, 1, 1<<20)
	}
}
