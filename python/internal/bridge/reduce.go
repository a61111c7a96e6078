package bridge

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// A reduction is numbered as PyTorch's ReduceOp.
type reduction int

const (
	sum reduction = iota
	avg
	product
	minimum
	maximum
	and
	or
	xor
	premulSum
)

func (r reduction) String() string {
	if names := []string{"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"}; r >= 0 && int(r) < len(names) {
		return names[r]
	}
	return fmt.Sprintf("ReduceOp %d", int(r))
}

// native holds the reductions that are one of ccl's. False and true are the bytes 0 and 1.
var native = map[class]map[reduction]ccl.ReduceOp{
	boolean:     {sum: ccl.Max, product: ccl.Min, minimum: ccl.Min, maximum: ccl.Max, and: ccl.Min, or: ccl.Max},
	integer:     {sum: ccl.Sum, avg: ccl.Avg, product: ccl.Prod, minimum: ccl.Min, maximum: ccl.Max},
	floating:    {sum: ccl.Sum, avg: ccl.Avg, product: ccl.Prod, minimum: ccl.Min, maximum: ccl.Max, premulSum: ccl.Sum},
	complexPair: {sum: ccl.Sum, avg: ccl.Avg, premulSum: ccl.Sum},
}

var bitwise = map[reduction]func(a, b uint64) uint64{
	and: func(a, b uint64) uint64 { return a & b },
	or:  func(a, b uint64) uint64 { return a | b },
	xor: func(a, b uint64) uint64 { return a ^ b },
}

// reduce makes an allReduce, a reduce or a reduceScatter.
func (c *call) reduce(ctx context.Context, comm *ccl.Comm, d *dtype, dstBytes, srcBytes []byte) error {
	op, found := native[d.class][c.op]
	switch {
	case found:
	case bitwise[c.op] != nil && (d.class == integer || d.class == boolean):
		return c.reduceBits(ctx, comm, d, dstBytes, srcBytes)
	default:
		return c.refuse(ctx, comm, fmt.Errorf("%w: there is no %v of %s", ccl.ErrUnsupported, c.op, d.name))
	}
	dst, src := ccl.SliceAs(dstBytes, d.ccl), ccl.SliceAs(srcBytes, d.ccl)
	if c.op == premulSum {
		scaled := ccl.SliceAs(allocate(len(srcBytes)), d.ccl)
		if err := ccl.Convert(scaled, src, c.factor); err != nil {
			return c.refuse(ctx, comm, err)
		}
		src = scaled
	}
	switch {
	case c.kind == allReduce:
		return comm.AllReduce(ctx, dst, src, op)
	case c.kind == reduce:
		return comm.Reduce(ctx, dst, src, op, c.peer)
	case c.src.even():
		return comm.ReduceScatter(ctx, dst, src, op)
	}
	return comm.ReduceScatterV(ctx, dst, src, c.src.counts(), op)
}

// reduceBits folds a copy of all of src on every rank, a word at a time, and keeps what the call asks for.
func (c *call) reduceBits(ctx context.Context, comm *ccl.Comm, d *dtype, dst, src []byte) error {
	from, size := 0, len(src)
	label := fmt.Sprintf("%s by %v of %d %s", kinds[c.kind], c.op, len(src)/d.ccl.Size(), d.name)
	switch {
	case c.kind == reduce:
		if label += fmt.Sprint(" to rank ", c.peer); c.peer < 0 || c.peer >= comm.Size() {
			return c.refuse(ctx, comm, fmt.Errorf("%w: the root is %d, of %d ranks", ccl.ErrInvalid, c.peer, comm.Size()))
		}
	case c.kind == reduceScatter && c.src.even():
		size = len(src) / comm.Size()
		from = comm.Rank() * size
	case c.kind == reduceScatter:
		label += fmt.Sprint(" in parts ", c.src.counts())
		from, size = c.src[:comm.Rank()].size(), c.src[comm.Rank()].size
	}
	if len(dst) != size || c.kind == reduceScatter && c.src.even() && size*comm.Size() != len(src) {
		return c.refuse(ctx, comm, fmt.Errorf("%w: an output of %d bytes is not this rank's part of an input of %d", ccl.ErrInvalid, len(dst), len(src)))
	}

	all := allocate(len(src))
	copy(all, src)
	words := unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(all))), cap(all)/8)
	err := host.AllReduce(ccl.LabelCalls(ctx, label), comm, words, bitwise[c.op])
	if err == nil && (c.kind != reduce || c.peer == comm.Rank()) {
		copy(dst, all[from:])
	}
	return err
}
