package lower

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// reduces makes a ReduceScatter or ReduceScatterV from one Reduce for each rank.
func (r *Runner) reduces(op hal.Op) {
	for root, part := range r.partsOf(&op) {
		sub := reduction(&op, hal.Reduce, hal.Mem{}, part.Src)
		if sub.Peer = root; root == r.rank {
			sub.Dst = op.Dst
		}
		if part.Src.Size > 0 {
			r.collective(sub)
		}
	}
}

// allReduceAndSlice makes any reduction from an AllReduce, a window at a time.
func (r *Runner) allReduceAndSlice(op hal.Op) {
	begin := 0 // of this rank's share
	if op.Kind != hal.Reduce {
		for _, part := range r.partsOf(&op)[:r.rank] {
			begin += part.Src.Size
		}
	}
	for at := 0; at < op.Src.Size && r.err == nil; at += r.limits.window {
		src := call.Clip(op.Src, at, at+r.limits.window)
		all := r.temp(slicedArea, src.Size)
		r.emit(reduction(&op, hal.AllReduce, all, src))
		if lo, hi := max(begin, at), min(begin+op.Dst.Size, at+src.Size); lo < hi {
			r.copy(op.Dst.Slice(lo-begin, hi-begin), all.Slice(lo-at, hi-at))
		}
		r.flush()
	}
}

// reduceBroadcast makes an AllReduce by way of rank 0.
func (r *Runner) reduceBroadcast(op hal.Op) {
	sub := reduction(&op, hal.Reduce, hal.Mem{}, op.Src)
	if r.rank == 0 {
		sub.Dst = op.Dst
	}
	r.collective(sub)
	r.flush()
	r.emit(hal.Op{Kind: hal.Broadcast, DType: op.DType, Seq: op.Seq, Count: op.Count, Dst: op.Dst, Src: op.Dst})
}

// scatterGather makes an AllReduce from a ReduceScatter and an AllGather, of windows padded to equal parts.
func (r *Runner) scatterGather(op hal.Op) {
	step := r.size * share(r.limits.window, r.size)
	for at := 0; at < op.Src.Size && r.err == nil; at += step {
		src := call.Clip(op.Src, at, at+step)
		count := (src.Size/op.DType.Size() + r.size - 1) / r.size
		one := r.temp(spreadOne, count*op.DType.Size())
		all := r.temp(spreadAll, r.size*one.Size)
		r.copy(all.Slice(0, src.Size), src)
		sub := reduction(&op, hal.ReduceScatter, one, all)
		sub.Count = count
		r.issue(sub)
		r.flush()
		r.emit(hal.Op{Kind: hal.AllGather, DType: op.DType, Seq: op.Seq, Count: count, Dst: all, Src: one})
		r.copy(op.Dst.Slice(at, at+src.Size), all.Slice(0, src.Size))
	}
}

// reduction returns a call of kind k that reduces all of src as op does.
func reduction(op *hal.Op, k hal.Kind, dst, src hal.Mem) hal.Op {
	return hal.Op{Kind: k, DType: op.DType, Reduce: op.Reduce, Seq: op.Seq, Count: src.Size / op.DType.Size(), Dst: dst, Src: src}
}
