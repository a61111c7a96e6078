package call

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
)

func TestParts(t *testing.T) {
	const me, srcAt, dstAt = 1, 1000, 2000
	type runs [3][2]int // for each rank, elements [from, to)
	all, apart := runs{{0, 2}, {0, 2}, {0, 2}}, runs{{0, 2}, {2, 4}, {4, 6}}
	for _, tc := range []struct {
		op       hal.Op
		src, dst runs
		longest  int
	}{
		{hal.Op{Kind: hal.AllReduce, Count: 2}, all, all, 2},
		{hal.Op{Kind: hal.Reduce, Count: 2, Peer: me}, runs{me: {0, 2}}, all, 2},
		{hal.Op{Kind: hal.Reduce, Count: 2, Peer: 2}, runs{2: {0, 2}}, runs{}, 2},
		{hal.Op{Kind: hal.Broadcast, Count: 2, Peer: me}, all, runs{me: {0, 2}}, 2},
		{hal.Op{Kind: hal.Broadcast, Count: 2, Peer: 2}, runs{}, runs{2: {0, 2}}, 2},
		{hal.Op{Kind: hal.AllGather, Count: 2}, all, apart, 2},
		{hal.Op{Kind: hal.Gather, Count: 2, Peer: me}, runs{me: {0, 2}}, apart, 2},
		{hal.Op{Kind: hal.Scatter, Count: 2, Peer: me}, apart, runs{me: {0, 2}}, 2},
		{hal.Op{Kind: hal.ReduceScatter, Count: 2}, apart, all, 2},
		{hal.Op{Kind: hal.AllToAll, Count: 2}, apart, apart, 2},
		{hal.Op{Kind: hal.AllGatherV, Count: 5, DstCounts: []int{0, 2, 3}}, all, runs{1: {0, 2}, 2: {2, 5}}, 3},
		{hal.Op{Kind: hal.ReduceScatterV, Count: 5, SrcCounts: []int{3, 2, 0}}, runs{{0, 3}, {3, 5}}, all, 3},
		{
			hal.Op{Kind: hal.AllToAllV, SrcCounts: []int{1, 2, 0}, DstCounts: []int{0, 2, 4}},
			runs{{0, 1}, {1, 3}}, runs{1: {0, 2}, 2: {2, 6}}, 4,
		},
		{
			hal.Op{Kind: hal.AllToAllVC, SrcCounts: []int{1, 2, 0}, DstCounts: []int{0, 2, 4}, Matrix: []int{9, 0, 0, 1, 2, 0, 0, 4, 0}},
			runs{{0, 1}, {1, 3}}, runs{1: {0, 2}, 2: {2, 6}}, 9,
		},
	} {
		op := tc.op
		op.DType, op.Src, op.Dst = hal.Int32, hal.Mem{Addr: srcAt, Size: 24}, hal.Mem{Addr: dstAt, Size: 24}
		got := make([]Part, 3)
		Parts(got, &op, me)
		for peer, part := range got {
			src, dst := tc.src[peer], tc.dst[peer]
			assert.Equal(t, Part{op.Src.Slice(4*src[0], 4*src[1]), op.Dst.Slice(4*dst[0], 4*dst[1])}, part, "%v with rank %d", op.Kind, peer)
		}
		assert.Equal(t, tc.longest, LongestPart(&op), op.Kind)
	}
}
