package caps_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
)

// This file gives, for CANN 8.5 and 9.2, the largest call that Huawei's source keeps on AIV, and checks both sides of it.

const (
	kib, mib = 1 << 10, 1 << 20
	never    = -1
	always   = 1 << 40
)

type aivLimit struct {
	query   caps.Query // of float32, on both releases unless it names one
	calls   []hal.Kind
	largest int
}

func kinds(k ...hal.Kind) []hal.Kind { return k }

var (
	allReduce, reduceScatter = kinds(hal.AllReduce), kinds(hal.ReduceScatter)
	allGather, allToAll      = kinds(hal.AllGather), kinds(hal.AllToAll)
	broadcast                = kinds(hal.Broadcast)
	sums                     = kinds(hal.AllReduce, hal.ReduceScatter)
	shares, unevenShares     = kinds(hal.AllGather, hal.ReduceScatter), kinds(hal.AllGatherV, hal.ReduceScatterV)
	unevenPairs              = kinds(hal.AllToAllV, hal.AllToAllVC)
)

func checkAIV(t *testing.T, product string, limits []aivLimit) {
	for _, l := range limits {
		q := l.query
		q.Product, q.Mode = product, "AIV"
		releases := []string{"8.5", "9.2"}
		if q.Release != "" {
			releases = []string{q.Release}
		}
		for _, q.Release = range releases {
			for _, q.Collective = range l.calls {
				if q.Bytes = l.largest; l.largest != never {
					assert.Equal(t, caps.Native, check(t, withCall(q)).Verdict, "%+v", q)
				}
				if q.Bytes++; l.largest != always {
					assert.Equal(t, caps.Fallback, check(t, withCall(q)).Verdict, "%+v", q)
				}
			}
		}
	}
}

func TestAIVOnTheA2(t *testing.T) {
	type q = caps.Query
	limits := []aivLimit{
		{q{Ranks: 8}, kinds(hal.AllReduce, hal.AllToAll, hal.AllToAllV), always},
		{q{Ranks: 8}, shares, 8 * 256 * mib},
		{q{Ranks: 8}, unevenShares, 256 * mib},
		{q{Graph: "static"}, unevenShares, never},
		{q{Release: "8.5"}, broadcast, always},
		{q{Release: "9.2"}, broadcast, 4096 * mib},

		{q{Deterministic: true, Ranks: 8}, sums, 8 * mib},
		{q{Deterministic: true}, kinds(hal.ReduceScatterV), never},
		{q{Deterministic: true}, allGather, 2 * 256 * mib},
		{q{Deterministic: true}, allToAll, always},

		{q{Release: "8.5", DType: hal.Int64}, kinds(hal.AllGather, hal.AllGatherV, hal.AllToAll, hal.Broadcast), never},
		{q{Release: "9.2", DType: hal.Float64}, allToAll, always},
		{q{Release: "9.2", DType: hal.Int64}, sums, never},

		{q{Scope: "cluster", Ranks: 256}, shares, 16 * mib},
		{q{Scope: "cluster", Ranks: 64}, allToAll, 64 * 190 * kib},
		{q{Scope: "cluster", Ranks: 72}, allToAll, never},
	}
	for _, beyondAMesh := range []q{{Scope: "cluster", Ranks: 24}, {Scope: "supernode", Ranks: 3}, {Ranks: 16}} {
		deterministic, inGraph := beyondAMesh, beyondAMesh
		deterministic.Deterministic, inGraph.Graph = true, "dynamic"
		limits = append(limits, []aivLimit{
			{beyondAMesh, allReduce, 16 * mib},
			{beyondAMesh, shares, beyondAMesh.Ranks * 128 * kib},
			{beyondAMesh, allToAll, beyondAMesh.Ranks * 190 * kib},
			{beyondAMesh, unevenShares, never},
			{beyondAMesh, unevenPairs, never},
			{beyondAMesh, broadcast, never},
			{deterministic, sums, never},
			{inGraph, kinds(hal.AllGather, hal.ReduceScatter, hal.AllToAll), never},
		}...)
	}
	for _, product := range []string{"atlas-a2", "atlas-800t-a2", box16} { // the source never asks for the model
		checkAIV(t, product, limits)
	}
}

func TestAIVOnTheA3(t *testing.T) {
	type q = caps.Query
	const across = "supernode"
	checkAIV(t, a3, []aivLimit{
		{q{Ranks: 16}, sums, 16 * mib},
		{q{Ranks: 16}, kinds(hal.AllGather, hal.AllToAll), 16 * 512 * kib},
		{q{Ranks: 16}, unevenPairs, always},
		{q{Graph: "static"}, kinds(hal.AllReduce, hal.ReduceScatter, hal.AllGather), 2 * 4 * mib},
		{q{Graph: "static"}, allToAll, always},

		{q{Deterministic: true, Ranks: 8}, allReduce, 512 * kib},
		{q{Deterministic: true, Ranks: 9}, allReduce, 8*mib - 1},
		{q{Deterministic: true}, reduceScatter, 8*mib - 1},
		{q{Deterministic: true, Scope: across, Ranks: 128}, sums, 8*mib - 1},
		{q{Deterministic: true}, kinds(hal.AllGather, hal.AllToAll), 2 * 512 * kib},
		{q{Deterministic: true, Scope: across, Ranks: 8}, allGather, 8 * 512 * kib},

		{q{Scope: across, Ranks: 8}, allReduce, 512 * kib},
		{q{Scope: across, Ranks: 32}, allReduce, 8*mib - 1},
		{q{Scope: across, Ranks: 6}, shares, 6 * mib},
		{q{Scope: across, Ranks: 7}, shares, 7 * 512 * kib},
		{q{Scope: across, Ranks: 16}, shares, 16 * 512 * kib},
		{q{Scope: across, Ranks: 17}, allGather, 17 * 32 * kib},
		{q{Scope: across, Ranks: 17}, reduceScatter, 17 * 128 * kib},
		{q{Scope: across, Ranks: 32}, allToAll, always},
		{q{Scope: "cluster"}, kinds(hal.AllReduce, hal.AllGather, hal.AllToAll, hal.Broadcast), never},

		{q{Release: "8.5", Ranks: 8}, broadcast, always},
		{q{Release: "8.5", Ranks: 9}, broadcast, never},
		{q{Release: "8.5", Scope: across}, broadcast, never},
		{q{Release: "8.5", Graph: "static"}, broadcast, never},
		{q{Release: "9.2", Ranks: 8}, broadcast, 4096 * mib},
		{q{Release: "9.2", Graph: "static", Scope: across}, broadcast, 16 * mib},
		{q{Release: "9.2", Scope: across, Ranks: 8}, broadcast, 512 * kib},
		{q{Release: "9.2", Scope: across, Ranks: 9}, broadcast, mib},

		{q{Release: "8.5", DType: hal.Int64}, unevenPairs, never},
		{q{Release: "9.2", DType: hal.Int64}, unevenPairs, always},
	})
}
