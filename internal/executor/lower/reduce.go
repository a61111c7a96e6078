package lower

import "github.com/ccl/ccl/hal"

// reduces makes a ReduceScatter or ReduceScatterV from one Reduce for each rank.
func (r *Runner) reduces(op hal.Op) {
	at := 0
	for root := range r.size {
		size := r.flow(&op, r.rank, root)
		call := reduction(&op, hal.Reduce, hal.Mem{}, op.Src.Slice(at, at+size))
		if call.Peer = root; root == r.rank {
			call.Dst = op.Dst
		}
		if size > 0 {
			r.issue(call)
		}
		at += size
	}
}

// surplus makes any reduction from an AllReduce, a window at a time.
func (r *Runner) surplus(op hal.Op) {
	begin := 0
	if op.Kind != hal.Reduce {
		for peer := range r.rank {
			begin += r.flow(&op, r.rank, peer)
		}
	}
	for at := 0; at < op.Src.Size && r.err == nil; at += r.limits.window {
		src := clip(op.Src, at, at+r.limits.window)
		all := r.temp(surplusArea, src.Size)
		r.emit(reduction(&op, hal.AllReduce, all, src))
		if lo, hi := max(begin, at), min(begin+op.Dst.Size, at+src.Size); lo < hi {
			r.copy(op.Dst.Slice(lo-begin, hi-begin), all.Slice(lo-at, hi-at))
		}
		r.flush()
	}
}

// reduceBroadcast makes an AllReduce by way of rank 0.
func (r *Runner) reduceBroadcast(op hal.Op) {
	call := reduction(&op, hal.Reduce, hal.Mem{}, op.Src)
	if r.rank == 0 {
		call.Dst = op.Dst
	}
	r.issue(call)
	r.flush()
	r.emit(hal.Op{Kind: hal.Broadcast, DType: op.DType, Seq: op.Seq, Count: op.Count, Dst: op.Dst, Src: op.Dst})
}

// scatterGather makes an AllReduce from a ReduceScatter and an AllGather, of windows padded to equal parts.
func (r *Runner) scatterGather(op hal.Op) {
	step := r.size * share(r.limits.window, r.size)
	for at := 0; at < op.Src.Size && r.err == nil; at += step {
		src := clip(op.Src, at, at+step)
		count := (src.Size/op.DType.Size() + r.size - 1) / r.size
		one := r.temp(spreadOne, count*op.DType.Size())
		all := r.temp(spreadAll, r.size*one.Size)
		r.copy(all.Slice(0, src.Size), src)
		call := reduction(&op, hal.ReduceScatter, one, all)
		call.Count = count
		r.issue(call)
		r.flush()
		r.emit(hal.Op{Kind: hal.AllGather, DType: op.DType, Seq: op.Seq, Count: count, Dst: all, Src: one})
		r.copy(op.Dst.Slice(at, at+src.Size), all.Slice(0, src.Size))
	}
}

// reduction returns a call of kind k that reduces all of src as op does.
func reduction(op *hal.Op, k hal.Kind, dst, src hal.Mem) hal.Op {
	return hal.Op{Kind: k, DType: op.DType, Reduce: op.Reduce, Seq: op.Seq, Count: src.Size / op.DType.Size(), Dst: dst, Src: src}
}
