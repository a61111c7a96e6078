package caps_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
)

func check(t *testing.T, q caps.Query) caps.Answer {
	t.Helper()
	a, err := caps.Check(q)
	require.NoError(t, err)
	return a
}

func TestVerdicts(t *testing.T) {
	type q = caps.Query // the call defaults to a sum of float32 by AllReduce
	const a2, dt = "atlas-800t-a2", "ascend-950dt"
	for want, queries := range map[caps.Verdict][]q{
		caps.Native: {
			{Product: "NVIDIA", DType: hal.BFloat16, Op: hal.Avg},
			{Product: "nvidia", Release: "2.24.3", DType: hal.Float8E4M3},
			{Product: "nvidia", Release: "2.28.9", Collective: hal.Gather},
			{Product: "amd", Collective: hal.AllToAllV},
			{Product: "amd", Release: "2.20.5", Collective: hal.Broadcast, DType: hal.Float8E5M2},
			{Product: "metax", Collective: hal.Scatter},
			{Product: "gloo", Collective: hal.Barrier},
			{Product: duo, Ranks: 32, Collective: hal.AllGather},
			{Product: duo, Collective: hal.Send},
			{Product: duo, Release: "9.2", Collective: hal.Recv, DType: hal.Float64},
			{Product: duo, Ranks: 4, Collective: hal.AllToAll},
			{Product: a2, Release: "8.5", Mode: "HOST_TS"},
			{Product: a2, Release: "8.5", Mode: "aiv", Collective: hal.Broadcast, Ranks: 8},
			{Product: a2, Release: "8.5", Mode: "AIV", Scope: "cluster", Bytes: 16 << 20},
			{Product: a2, Release: "9.2", Mode: "aicpu", Collective: hal.AllGather},
			{Product: a2, Release: "9.2", Mode: "AIV", Deterministic: true, Bytes: 8 << 20},
			{Product: box16, Release: "9.2", Mode: "AIV", Collective: hal.AllGatherV},
			{Product: a3, Release: "8.5", Mode: "AIV", Ranks: 8, Bytes: 8 << 20},
			{Product: a3, Release: "9.2", Mode: "AIV", Scope: "supernode", Collective: hal.Broadcast},
			{Product: "ascend-950pr", DType: hal.Float64, Op: hal.Prod},
			{Product: dt, Mode: "AI_CPU", Collective: hal.Send, DType: hal.Float8E4M3},
			{Product: dt, Mode: "AIV", DType: hal.Int64},
			{Product: dt, Mode: "CCU_MS", DType: hal.BFloat16, Deterministic: true},
			{Product: dt, Mode: "CCU_SCHED", Scope: "supernode", Collective: hal.AllToAll, DType: hal.Int64},
		},
		caps.Composed: {
			{Product: "nvidia", Release: "2.27.7", Collective: hal.Gather},
			{Product: "nvidia", Release: "2.32.3", Collective: hal.AllToAllV},
			{Product: "nvidia", Collective: hal.Broadcast, DType: hal.Int16},
			{Product: "amd", Release: "2.27.7", Collective: hal.AllToAll, Ranks: 1},
			{Product: "metax", Collective: hal.Barrier},
			{Product: duo, Collective: hal.Barrier},
			{Product: a2, Release: "8.5", Mode: "HOST_TS", Collective: hal.Barrier},
			{Product: a3, Collective: hal.Barrier},
			{Product: dt, Mode: "AIV", Collective: hal.Barrier},
			{Product: duo, Collective: hal.Send, DType: hal.BFloat16},
			{Product: a2, Mode: "AIV", Op: hal.Avg},
			{Product: a3, Release: "8.5", Scope: "supernode", Collective: hal.AllGatherV},
			{Product: duo, Ranks: 5, Collective: hal.AllToAll},
			{Product: duo, Ranks: 33, Collective: hal.ReduceScatter},
		},
		caps.Fallback: {
			{Product: duo, Release: "8.5", Mode: "AI_CPU", Op: hal.Max},
			{Product: a2, Mode: "AIV", Collective: hal.Gather}, // its Send and Recv leave AIV
			{Product: a2, Release: "8.3", Mode: "AIV", Collective: hal.Broadcast},
			{Product: a2, Release: "8.5", Mode: "AIV", Collective: hal.Broadcast, Ranks: 9},
			{Product: a2, Release: "8.5", Mode: "AIV", Collective: hal.AllGatherV, DType: hal.Int64},
			{Product: a2, Release: "8.5", Mode: "AIV", Scope: "cluster", Bytes: 16<<20 + 1},
			{Product: a2, Release: "8.5", Mode: "AIV", Scope: "cluster", Bytes: math.MaxInt, DType: hal.Float16, Op: hal.Avg},
			{Product: a2, Release: "9.2", Mode: "AI_CPU"},
			{Product: a2, Release: "9.2", Mode: "AIV", Deterministic: true, Bytes: 8<<20 + 1},
			{Product: a3, Release: "8.5", Collective: hal.ReduceScatterV, DType: hal.Int64},
			{Product: a3, Release: "8.5", Mode: "AIV", Ranks: 8, Bytes: 8<<20 + 1},
			{Product: a3, Release: "9.2", Mode: "AIV", Scope: "cluster"},
			{Product: a3, Release: "9.2", Mode: "AICPU_CacheDisable", Op: hal.Prod},
			{Product: dt, Mode: "AIV", Collective: hal.Send},
			{Product: dt, Mode: "AIV", Workload: "training"},
			{Product: dt, Mode: "CCU_MS", InPlace: true},
			{Product: dt, Mode: "CCU_MS", DType: hal.Int8},
			{Product: dt, Mode: "CCU_MS", Scope: "supernode"},
			{Product: dt, Mode: "CCU_SCHED", Op: hal.Prod},
			{Product: dt, Mode: "CCU_SCHED", Collective: hal.ReduceScatterV},
		},
		caps.Unsupported: {
			{Product: "nvidia", Release: "2.32.3", DType: hal.Int16},
			{Product: "nvidia", Release: "2.23.4", DType: hal.Float8E4M3},
			{Product: "amd", Release: "2.28.3", DType: hal.Float8E4M3},
			{Product: "metax", DType: hal.Float8E5M2},
			{Product: "gloo", DType: hal.BFloat16},
			{Product: duo, Scope: "cluster"},
			{Product: duo, DType: hal.BFloat16, Op: hal.Avg},
			{Product: "atlas-a2", DType: hal.Float64},
			{Product: a3, DType: hal.BFloat16, Op: hal.Prod},
			{Product: dt, DType: hal.Uint8},
			{Product: dt, DType: hal.Float8E4M3},
		},
	} {
		for _, query := range queries {
			assert.Equal(t, want, check(t, withCall(query)).Verdict, "%+v", query)
		}
	}
}

func withCall(q caps.Query) caps.Query {
	if q.Collective == 0 {
		q.Collective = hal.AllReduce
	}
	if q.DType == 0 {
		q.DType = hal.Float32
	}
	if q.Op == 0 {
		q.Op = hal.Sum
	}
	return q
}

func TestInstead(t *testing.T) {
	for want, q := range map[string]caps.Query{
		"": {Product: "nvidia"},
		"int32 in place of int16; or GOCCL_POLICY=portable, which reduces on the host": {Product: "nvidia", DType: hal.Int16},
		"float16 in place of float8e4m3; or NCCL 2.24.3; or GOCCL_POLICY=portable, which reduces on the host": {
			Product: "nvidia", DType: hal.Float8E4M3,
		},
		"HCCL_DETERMINISTIC=false; or mode HOST; or CANN 8.5": {Product: "atlas-a2", Mode: "AIV", Deterministic: true},
		"separate buffers for dst and src; or mode AICPU_TS":  {Product: "ascend-950dt", Mode: "CCU_MS", InPlace: true},
		"calls of at most 2097152 bytes; or mode AI_CPU":      {Product: a3, Release: "9.2", Mode: "AIV", Bytes: 1 << 30},
		"int32 in place of int64":                             {Product: a3, DType: hal.Int64}, // never the discouraged HOST
		"ranks within one server":                             {Product: duo, Scope: "cluster"},
	} {
		assert.Equal(t, want, check(t, withCall(q)).Instead)
	}
}

func TestErrorsListTheValidNames(t *testing.T) {
	for want, q := range map[string]caps.Query{
		`product "tpu".*nvidia.*ascend-950dt`:     withCall(caps.Query{Product: "tpu"}),
		`product "".*nvidia`:                      withCall(caps.Query{}),
		`release "latest".*8.1, 8.5, 9.2`:         withCall(caps.Query{Product: a3, Release: "latest"}),
		`"8.0.RC2" is older.*8.1, 8.5, 9.2`:       withCall(caps.Query{Product: a3, Release: "8.0.RC2"}),
		`"8.5" is older.*9.2`:                     withCall(caps.Query{Product: "ascend-950pr", Release: "8.5"}),
		`mode "HOST".*AI_CPU, AICPU_CacheDisable`: withCall(caps.Query{Product: a3, Release: "9.2", Mode: "HOST"}),
		`mode "CCU_MS".*AIV, CCU_SCHED$`:          withCall(caps.Query{Product: "ascend-950pr", Mode: "CCU_MS"}),
		`nvidia has no modes`:                     withCall(caps.Query{Product: "nvidia", Mode: "AIV"}),
		`server, supernode, cluster`:              withCall(caps.Query{Product: a3, Scope: "rack"}),
		`none, dynamic, static`:                   withCall(caps.Query{Product: a3, Graph: "yes"}),
		`inference, training`:                     withCall(caps.Query{Product: a3, Workload: "tuning"}),
		`-1 ranks`:                                withCall(caps.Query{Product: a3, Ranks: -1}),
		`-1 bytes`:                                withCall(caps.Query{Product: a3, Bytes: -1}),
		`collective.*allreduce`:                   {Product: a3},
		`type.*bfloat16`:                          {Product: a3, Collective: hal.Send, DType: 99},
		`reduction.*sum`:                          {Product: a3, Collective: hal.Reduce, DType: hal.Int8},
	} {
		_, err := caps.Check(q)
		require.ErrorIs(t, err, hal.ErrInvalid, want)
		assert.Regexp(t, want, err.Error())
	}
}
