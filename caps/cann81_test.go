package caps_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
)

// This file restates Huawei's CANN 8.1 table for HCCL_OP_EXPANSION_MODE as code, in the table's own order and sharing
// nothing with the YAML, and compares the two in every cell.

const (
	duo   = "atlas-300i-duo"
	box16 = "atlas-200t-a2-box16"
	a3    = "atlas-a3"
)

var (
	six    = []hal.DType{hal.Int8, hal.Int16, hal.Int32, hal.Float16, hal.Float32, hal.BFloat16}
	nine   = append([]hal.DType{hal.Uint8, hal.Uint16, hal.Uint32}, six...)
	twelve = append([]hal.DType{hal.Int64, hal.Uint64, hal.Float64}, nine...)
)

func in[T comparable](v T, list ...T) bool { return slices.Contains(list, v) }

func sumMaxMin(q caps.Query) bool { return in(q.Op, hal.Sum, hal.Max, hal.Min) }

// inTable reports whether the table lets the call run in the mode.
func inTable(q caps.Query) bool {
	oneServer, singleOp := q.Scope == "server", q.Graph == "none"
	switch {
	case q.Mode == "HOST":
		return true
	case q.Product == duo:
		return oneServer && q.Collective == hal.AllReduce && q.Graph != "static"
	case q.Product == a3 && q.Mode == "AI_CPU":
		return !in(q.Collective, hal.Reduce, hal.ReduceScatter, hal.AllReduce) || in(q.DType, six...) && sumMaxMin(q)
	case q.Workload != "inference":
		return false
	case q.Product == a3:
		switch q.Collective {
		case hal.AllReduce, hal.ReduceScatter:
			return in(q.DType, six...) && sumMaxMin(q) && oneServer
		case hal.AllGather:
			return in(q.DType, nine...) && oneServer
		case hal.AllToAll, hal.AllToAllV, hal.AllToAllVC:
			return in(q.DType, nine...) && q.Scope != "cluster"
		}
		return false
	}
	mayBeBox16 := in(q.Product, box16, "atlas-a2")
	if q.Deterministic || mayBeBox16 && !oneServer {
		return false
	}
	switch q.Collective {
	case hal.AllReduce:
		return in(q.DType, six...) && sumMaxMin(q)
	case hal.AllToAll, hal.AllGather:
		return in(q.DType, nine...) && (singleOp || oneServer)
	case hal.AllToAllV, hal.AllToAllVC:
		return in(q.DType, nine...) && oneServer
	case hal.ReduceScatter:
		return in(q.DType, six...) && sumMaxMin(q) && (singleOp || oneServer)
	case hal.AllGatherV:
		return in(q.DType, twelve...) && oneServer && singleOp && !mayBeBox16
	case hal.ReduceScatterV:
		return in(q.DType, six...) && oneServer && singleOp && !mayBeBox16
	}
	return false
}

// inAPI reports whether the API reference, to which the table defers, has the call at all, and ccl makes it.
// It never calls HcclBarrier, and sends and receives in batches.
func inAPI(q caps.Query) bool {
	k, t := q.Collective, q.DType
	if k == hal.Gather || k == hal.Barrier || q.Op == hal.Avg {
		return false
	}
	if q.Product == duo {
		if q.Scope != "server" || t == hal.BFloat16 {
			return false
		}
		switch k {
		case hal.AllReduce, hal.ReduceScatter:
			return in(t, six...) && (t != hal.Int16 || q.Op == hal.Sum)
		case hal.ReduceScatterV:
			return in(t, hal.Int16, hal.Float16, hal.Float32) && q.Op == hal.Sum
		}
		return in(k, hal.AllGather, hal.AllGatherV, hal.AllToAll, hal.AllToAllV, hal.Send, hal.Recv) && in(t, twelve...)
	}
	switch {
	case k == hal.ReduceScatterV:
		return sumMaxMin(q) && (in(t, six...) || t == hal.Int64 && q.Product == a3)
	case k.Reduces():
		return (in(t, six...) || t == hal.Int64) && (q.Op != hal.Prod || !in(t, hal.Int16, hal.BFloat16))
	}
	return in(t, twelve...)
}

// everyCall calls f with each collective, type and reduction in q.
func everyCall(q caps.Query, f func(caps.Query)) {
	for _, q.Collective = range hal.Kinds() {
		ops := []hal.ReduceOp{0}
		if q.Collective.Reduces() {
			ops = hal.ReduceOps()
		}
		for _, q.DType = range hal.DTypes() {
			for _, q.Op = range ops {
				f(q)
			}
		}
	}
}

func TestCANN81TableCellByCell(t *testing.T) {
	rows := map[string][]string{ // the default first
		duo:                {"HOST", "AI_CPU"},
		"atlas-800t-a2":    {"HOST", "AIV"},
		"atlas-900-a2-pod": {"HOST", "AIV"},
		box16:              {"HOST", "AIV"},
		"atlas-a2":         {"HOST", "AIV"},
		a3:                 {"AI_CPU", "AIV", "HOST"},
	}
	for product, modes := range rows {
		if testing.Short() && !in(product, duo, "atlas-800t-a2") {
			continue
		}
		t.Run(product, func(t *testing.T) {
			q := caps.Query{Product: product, Release: "8.1", Collective: hal.AllReduce, DType: hal.Float32, Op: hal.Sum}
			assert.Contains(t, check(t, q).Reason, "in mode "+modes[0]+".")
			for _, q.Mode = range []string{"HOST", "HOST_TS", "AI_CPU", "AICPU_TS", "AICPU_CacheDisable", "AIV", "CCU_MS", "CCU_SCHED"} {
				if _, err := caps.Check(q); in(q.Mode, modes...) {
					require.NoError(t, err)
					checkRow(t, q)
				} else {
					assert.ErrorIs(t, err, hal.ErrInvalid, q.Mode)
				}
			}
		})
	}
}

func checkRow(t *testing.T, q caps.Query) {
	q.Bytes = 1 << 30 // the table has no limit on size
	for _, q.Scope = range []string{"server", "supernode", "cluster"} {
		for _, q.Graph = range []string{"none", "dynamic", "static"} {
			for _, q.Workload = range []string{"inference", "training"} {
				for _, q.Deterministic = range []bool{false, true} {
					everyCall(q, func(q caps.Query) { checkCell(t, q) })
				}
			}
		}
	}
}

func checkCell(t *testing.T, q caps.Query) {
	if !inAPI(q) && (q.Graph != "none" || q.Deterministic || q.Workload != "inference") {
		return // validity depends on none of these, and finding what would work instead is slow
	}
	a, err := caps.Check(q)
	want := []caps.Verdict{caps.Composed, caps.Fallback, caps.Unsupported}
	switch {
	case inAPI(q) && inTable(q):
		want = []caps.Verdict{caps.Native}
	case inAPI(q):
		want = []caps.Verdict{caps.Fallback}
	}
	if err != nil || !in(a.Verdict, want...) || a.Reason == "" || a.Source == "" {
		require.Failf(t, "wrong cell", "%+v: got %+v, %v; want %v", q, a, err, want)
	}
}

func TestCANN81CellsThatAreNoVerdict(t *testing.T) {
	q := caps.Query{Product: duo, Mode: "AI_CPU", Collective: hal.AllReduce, DType: hal.Float32, Op: hal.Sum}
	assert.Regexp(t, "single communicator.*profiling", check(t, q).Reason)
	q.Op = hal.Avg
	assert.Regexp(t, "single communicator.*profiling", check(t, q).Reason, "a composed call")
	q.Product, q.Mode = a3, "HOST"
	assert.Regexp(t, "discouraged.*unpredictable", check(t, q).Reason)
}
