package route

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl/hal"
)

// offering has the given kinds for uint8, int32, float16 and float32, with every reduction but Avg.
func offering(kinds ...hal.Kind) library {
	return func(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
		return slices.Contains(kinds, k) && r != hal.Avg &&
			slices.Contains([]hal.DType{0, hal.Uint8, hal.Int32, hal.Float16, hal.Float32}, t)
	}
}

func TestFind(t *testing.T) {
	nccl := offering(hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.ReduceScatter, hal.Send, hal.Recv)
	duo := offering(hal.AllReduce, hal.AllGather, hal.ReduceScatter, hal.AllToAll, hal.AllToAllV)
	everything := func(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }
	for _, tc := range []struct {
		has   library
		call  Part
		how   string
		waits bool
	}{
		{nccl, Part{hal.AllReduce, hal.Float32, hal.Sum}, "AllReduce", false},
		{nccl, Part{hal.Gather, hal.Float32, 0}, "Gather from Send and Recv", false},
		{nccl, Part{hal.AllGather, hal.Int16, 0}, "AllGather, with int16 moved as bytes", false},
		{nccl, Part{hal.Barrier, 0, 0}, "Barrier from AllReduce", false},
		{nccl, Part{hal.ReduceScatterV, hal.Int32, hal.Max}, "ReduceScatterV from Reduce", false},
		{nccl, Part{hal.AllReduce, hal.Int32, hal.Avg}, "Avg as Sum and a division on the host, carried as 16-bit digits in int32", true},
		{everything, Part{hal.AllReduce, hal.Float32, hal.Avg}, "AllReduce", false},
		{everything, Part{hal.AllReduce, hal.Uint8, hal.Avg}, "Avg as Sum and a division on the host, carried in int32", true},
		{nccl, Part{hal.AllReduce, hal.Float16, hal.Avg}, "Avg as Sum and a division on the host, carried in float32", true},
		{nccl, Part{hal.AllReduce, hal.BFloat16, hal.Avg}, "AllReduce from Send, Recv and AllGather, reduced on the host", true},
		{duo, Part{hal.Reduce, hal.Float32, hal.Sum}, "Reduce from AllReduce", false},
		{duo, Part{hal.Broadcast, hal.Float32, 0}, "Broadcast from AllGather", false},
		{duo, Part{hal.AllToAllVC, hal.Float32, 0}, "AllToAllVC from AllToAllV", false},
		{duo, Part{hal.Send, hal.Float32, 0}, "", false},
		{offering(hal.AllGather), Part{hal.AllToAllV, hal.Int32, 0}, "AllToAllV from AllGather", true},
		{offering(hal.Send, hal.Recv), Part{hal.Barrier, 0, 0}, "Barrier from Send and Recv", false},
		{offering(hal.Send), Part{hal.Gather, hal.Int32, 0}, "", false},
	} {
		r, ok := Find(tc.call, tc.has)
		assert.Equal(t, tc.how != "", ok, "%v", tc.call)
		assert.Equal(t, tc.how, r.How)
		assert.Equal(t, tc.waits, r.Waits, tc.how)
	}
}

func TestRoutesUseOnlyWhatTheLibraryHas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		has := offering(rapid.SliceOfN(rapid.SampledFrom(hal.Kinds()), 0, 5).Draw(t, "kinds")...)
		for _, k := range hal.Kinds() {
			call := Part{k, rapid.SampledFrom(hal.DTypes()).Draw(t, "type"), 0}
			if k.Reduces() {
				call.Op = rapid.SampledFrom(hal.ReduceOps()).Draw(t, "op")
			} else if k == hal.Barrier {
				call.DType = 0
			}
			r, ok := Find(call, has)
			if !ok {
				require.True(t, k.PointToPoint() || !has(hal.AllGather, hal.Uint8, 0), "AllGather can make %v", call)
				continue
			}
			require.Equal(t, has(k, call.DType, call.Op), r.Native)
			require.NotEmpty(t, r.Parts)
			for _, p := range r.Parts {
				require.True(t, has(p.Kind, p.DType, p.Op), "%s needs %v", r.How, p)
			}
		}
	})
}
