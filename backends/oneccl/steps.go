//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"cmp"
	"slices"

	"github.com/ccl/ccl/hal"
)

// What the backend asks of oneCCL, with its numbers. configs/rules/oneccl.yaml says why the rest is composed.
var (
	kinds = map[hal.Kind]C.one_kind{
		hal.AllReduce: C.ONE_ALL_REDUCE, hal.Broadcast: C.ONE_BROADCAST, hal.AllGather: C.ONE_ALL_GATHER,
		hal.ReduceScatter: C.ONE_REDUCE_SCATTER, hal.AllToAll: C.ONE_ALL_TO_ALL, hal.Send: C.ONE_SEND, hal.Recv: C.ONE_RECV,
	}
	dtypes = map[hal.DType]C.int{
		hal.Int8: 0, hal.Uint8: 1, hal.Int32: 2, hal.Uint32: 3, hal.Int64: 4, hal.Uint64: 5,
		hal.Float16: 6, hal.Float32: 7, hal.Float64: 8, hal.BFloat16: 9,
	}
	reductions = map[hal.ReduceOp]C.int{hal.Sum: 0, hal.Prod: 1, hal.Max: 2, hal.Min: 3}
)

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	_, kind := kinds[k]
	_, dtype := dtypes[t]
	_, reduction := reductions[r]
	switch {
	case c.device == nil && t == hal.Float16 && k.Reduces(), c.device != nil && t == hal.Float64 && !c.device.hasFloat64:
		return false
	default:
		return kind && dtype && (reduction || !k.Reduces())
	}
}

func stepOf(op *hal.Op, dst, src hal.Mem) C.one_step {
	return C.one_step{
		kind: kinds[op.Kind], dtype: dtypes[op.DType], op: reductions[op.Reduce], peer: C.int(op.Peer),
		dst: address(dst), src: address(src), count: C.size_t(op.Count),
	}
}

// orderMessages sorts the sends and receives at the start of steps so that they cannot deadlock when each waits for
// its other half: every rank takes its peers in rising order, and of two ranks the lower sends first.
// A group would not do, as onecclGroupEnd waits only for the last of its calls.
func orderMessages(steps []C.one_step, rank int) {
	messages := 0
	for messages < len(steps) && (steps[messages].kind == C.ONE_SEND || steps[messages].kind == C.ONE_RECV) {
		messages++
	}
	sender := func(s C.one_step) C.int {
		if s.kind == C.ONE_SEND {
			return C.int(rank)
		}
		return s.peer
	}
	slices.SortStableFunc(steps[:messages], func(a, b C.one_step) int {
		return cmp.Or(cmp.Compare(a.peer, b.peer), cmp.Compare(sender(a), sender(b)))
	})
}
