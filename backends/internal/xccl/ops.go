//go:build cgo && linux

package xccl

// #include "xccl.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// A code is a vendor's number for something. Zero is a valid number, so a gap in a table has known false.
type code struct {
	number C.int
	known  bool
}

// The numbers are the same for all three vendors.
var (
	dtypes = [256]code{
		hal.Int8: {0, true}, hal.Uint8: {1, true}, hal.Int32: {2, true}, hal.Uint32: {3, true},
		hal.Int64: {4, true}, hal.Uint64: {5, true}, hal.Float16: {6, true}, hal.Float32: {7, true},
		hal.Float64: {8, true}, hal.BFloat16: {9, true}, hal.Float8E4M3: {10, true}, hal.Float8E5M2: {11, true},
	}
	reductions = [256]code{hal.Sum: {0, true}, hal.Prod: {1, true}, hal.Max: {2, true}, hal.Min: {3, true}, hal.Avg: {4, true}}
)

var calls = [256]struct {
	slot string
	kind C.enum_xccl_kind
}{
	hal.Send:          {"Send", C.XCCL_SEND},
	hal.Recv:          {"Recv", C.XCCL_RECV},
	hal.AllReduce:     {"AllReduce", C.XCCL_ALL_REDUCE},
	hal.Reduce:        {"Reduce", C.XCCL_REDUCE},
	hal.Broadcast:     {"Broadcast", C.XCCL_BROADCAST},
	hal.AllGather:     {"AllGather", C.XCCL_ALL_GATHER},
	hal.ReduceScatter: {"ReduceScatter", C.XCCL_REDUCE_SCATTER},
	hal.Gather:        {"Gather", C.XCCL_GATHER},
	hal.Scatter:       {"Scatter", C.XCCL_SCATTER},
	hal.AllToAll:      {"AllToAll", C.XCCL_ALL_TO_ALL},
	hal.AllToAllV:     {"AllToAllv", C.XCCL_ALL_TO_ALL_V},
}

// abilities is a set of what a library can do on a device. Bit k is the hal.Kind k.
type abilities uint32

const (
	canSplit abilities = 1 << (31 - iota)
	canBFloat16
	canAvg
	canMoveFloat8
	canReduceFloat8
)

func (d *device) abilities() abilities {
	l, v := d.lib, d.lib.vendor
	var a abilities
	add := func(ability abilities, present bool) {
		if present {
			a |= ability
		}
	}
	for _, k := range hal.Kinds() {
		add(1<<k, l.has(calls[k].slot))
	}
	// Communicators that share resources share one abort flag, so aborting one would spoil the others' results.
	add(canSplit, l.has("CommSplit") && l.version >= v.Split && l.setting("COMM_SPLIT_SHARE_RESOURCES", 0) == 0)
	add(canBFloat16, l.version >= v.BFloat16)
	add(canAvg, l.version >= v.Avg)
	add(canMoveFloat8, l.version >= v.Float8)
	add(canReduceFloat8, l.version >= v.Float8 && d.capability >= v.Float8Capability)
	return a
}

func isFloat8(t hal.DType) bool { return t == hal.Float8E4M3 || t == hal.Float8E5M2 }

func (a abilities) has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	if calls[k].slot == "" || !dtypes[t].known || reductions[r].known != k.Reduces() {
		return false
	}
	needed := abilities(1) << k
	switch float8 := isFloat8(t); {
	case float8 && r == hal.Avg: // the library rounds 1/n to the type, and on one rank refuses the call
		return false
	case t == hal.BFloat16:
		needed |= canBFloat16
	case float8 && k.Reduces():
		needed |= canReduceFloat8
	case float8:
		needed |= canMoveFloat8
	}
	if r == hal.Avg {
		needed |= canAvg
	}
	return a&needed == needed
}

// translate writes a batch into C memory, where the library may read it after a call has returned.
// Empty operations are left out, at both ends of a message alike.
func (c *conn) translate(ops []hal.Op) error {
	size, counts := int(c.c.size), 0
	for i := range ops {
		if ops[i].Kind == hal.AllToAllV {
			counts += 4 * size
		}
	}
	c.ops, c.counts = dl.Grow(c.ops, len(ops)), dl.Grow(c.counts, counts)
	c.c.ops, c.c.counts = unsafe.SliceData(c.ops), unsafe.SliceData(c.counts)

	length := 0
	for i := range ops {
		op := &ops[i]
		if op.Count == 0 && op.Kind != hal.AllToAllV && calls[op.Kind].slot != "" {
			continue
		}
		if !c.Has(op.Kind, op.DType, op.Reduce) {
			return fmt.Errorf("%w: %s has no %v of %v", hal.ErrUnsupported, c.device.lib.path, op.Kind, op.DType)
		}
		out := C.struct_xccl_op{
			kind: calls[op.Kind].kind, dtype: dtypes[op.DType].number, redop: reductions[op.Reduce].number,
			peer: C.int(op.Peer), send: C.uintptr_t(op.Src.Addr), recv: C.uintptr_t(op.Dst.Addr), count: C.size_t(op.Count),
		}
		if isFloat8(op.DType) && !op.Kind.Reduces() {
			out.dtype = dtypes[hal.Uint8].number // before 2.28, NCCL refuses even to move them on older GPUs
		}
		switch {
		case size == 1 && (op.Kind == hal.AllToAll || op.Kind == hal.AllToAllV):
			// RCCL 2.27.7 hangs in these on one GPU, where they are only a copy.
			out.kind, out.count = C.XCCL_ALL_GATHER, C.size_t(op.Src.Size/op.DType.Size())
		case op.Kind == hal.AllToAllV:
			counts -= 4 * size
			out.count = C.size_t(counts)
			layOut(c.counts[counts:], op.SrcCounts)
			layOut(c.counts[counts+2*size:], op.DstCounts)
		}
		c.ops[length] = out
		length++
	}
	c.c.length, c.c.next = C.int(length), 0
	return nil
}

// layOut writes counts, and after them the offsets at which their parts lie when packed.
func layOut(out []C.size_t, counts []int) {
	offset := 0
	for rank, count := range counts {
		out[rank], out[len(counts)+rank] = C.size_t(count), C.size_t(offset)
		offset += count
	}
}
