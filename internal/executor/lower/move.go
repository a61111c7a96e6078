package lower

import (
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/rules/route"
)

// direct issues op as one call of via.
func (r *Runner) direct(op hal.Op, via hal.Kind) {
	switch op.Kind {
	case via:
	case hal.AllGather:
		op.DstCounts, op.Count = r.repeat(op.Count), r.size*op.Count
	case hal.AllToAll:
		op.DstCounts = r.repeat(op.Count)
		op.SrcCounts, op.Count = op.DstCounts, 0
	default:
		op.Matrix, op.Count = nil, 0
	}
	op.Kind = via
	r.collective(op)
}

// needsSeparating reports whether op is in place in a way that the library does not take.
func (r *Runner) needsSeparating(op *hal.Op) bool {
	return r.separate && op.Kind != hal.AllReduce && call.InPlace(op)
}

// collective issues one of the library's collectives, with this rank's own part in scratch if need be.
func (r *Runner) collective(op hal.Op) {
	switch {
	case !r.needsSeparating(&op):
		r.issue(op)
	case op.Src.Size < op.Dst.Size:
		part := r.temp(apartArea, op.Src.Size)
		r.copy(part, op.Src)
		op.Src = part
		r.issue(op)
		r.flush()
	default:
		dst := op.Dst
		op.Dst = r.temp(apartArea, dst.Size)
		r.issue(op)
		r.copy(dst, op.Dst)
	}
}

// exchange issues a batch's sends and receives. Those to this rank itself become copies: not every library has them.
func (r *Runner) exchange(ops []hal.Op) {
	toSelf := func(k hal.Kind, i int) int {
		for i < len(ops) && (ops[i].Kind != k || ops[i].Peer != r.rank || ops[i].Count == 0) {
			i++
		}
		return i
	}
	send, recv := toSelf(hal.Send, 0), toSelf(hal.Recv, 0)
	for ; send < len(ops) || recv < len(ops); send, recv = toSelf(hal.Send, send+1), toSelf(hal.Recv, recv+1) {
		if send == len(ops) || recv == len(ops) || ops[send].Count != ops[recv].Count || ops[send].DType != ops[recv].DType {
			r.fail(fmt.Errorf("%w: each send to oneself needs a receive of the same type and length in its batch", hal.ErrMismatch))
			return
		}
		r.copy(ops[recv].Dst, ops[send].Src)
	}
	for i := range ops {
		op := &ops[i]
		if op.Peer == r.rank || op.Count == 0 {
			continue
		}
		way := r.routeOf(op)
		switch {
		case way == nil:
			return
		case op.Kind == hal.Send:
			r.message(hal.Send, op.Peer, way.Wire, op.Src)
		default:
			r.message(hal.Recv, op.Peer, way.Wire, op.Dst)
		}
	}
}

// message issues the Send or Recv of m, as several if it is too long for one, and as none if it is empty.
func (r *Runner) message(k hal.Kind, peer int, t hal.DType, m hal.Mem) {
	for m.Size > 0 {
		part := call.Clip(m, 0, r.limits.count&^7)
		op := hal.Op{Kind: k, DType: t, Peer: peer, Count: part.Size / t.Size()}
		if k == hal.Send {
			op.Src = part
		} else {
			op.Dst = part
		}
		r.issue(op)
		m = m.Slice(part.Size, m.Size)
	}
}

// keepOwn copies what this rank gives to itself, and returns partsOf op.
func (r *Runner) keepOwn(op *hal.Op) []call.Part {
	parts := r.partsOf(op)
	r.copy(parts[r.rank].Dst, parts[r.rank].Src)
	return parts
}

// messages moves each part straight to the rank that wants it. Every rank has all its messages in one batch, and no
// others there, so each reaches its side of one without waiting for another.
func (r *Runner) messages(op hal.Op) {
	parts := r.keepOwn(&op)
	r.flush()
	for peer, part := range parts {
		if peer != r.rank {
			r.message(hal.Send, peer, op.DType, part.Src)
			r.message(hal.Recv, peer, op.DType, part.Dst)
		}
	}
}

// broadcasts makes an AllGather or AllGatherV.
func (r *Runner) broadcasts(op hal.Op) {
	for root, part := range r.keepOwn(&op) {
		r.broadcast(&op, root, part.Dst)
	}
}

func (r *Runner) broadcast(of *hal.Op, root int, m hal.Mem) {
	if m.Size > 0 {
		r.issue(hal.Op{Kind: hal.Broadcast, DType: of.DType, Seq: of.Seq, Peer: root, Count: m.Size / of.DType.Size(), Dst: m, Src: m})
	}
}

// windows shows every rank the same window of all ranks' inputs, window after window, and each keeps what is
// meant for it. That costs up to n times the bytes of a direct exchange, but any collective will do for it.
func (r *Runner) windows(op hal.Op, via hal.Kind) {
	parts := r.keepOwn(&op)
	// For each rank: the length of its input, and where this rank's share begins in it.
	lengths, begins := r.repeat(0), r.repeat(0)
	longest := 0
	for from := range r.size {
		if !call.SplitsSrc(op.Kind) {
			lengths[from] = call.Flow(&op, r.rank, from, op.Peer) * op.DType.Size() // Peer is the root, or as good as any
		} else {
			for to := range r.size {
				if to == r.rank {
					begins[from] = lengths[from]
				}
				lengths[from] += call.Flow(&op, r.rank, from, to) * op.DType.Size()
			}
		}
		longest = max(longest, lengths[from])
	}
	step := share(r.limits.window, r.size)
	for at := 0; at < longest && r.err == nil; at += step {
		width := min(step, longest-at)
		all := r.show(&op, via, lengths, at, width)
		for from, part := range parts {
			begin := begins[from]
			if lo, hi := max(begin, at), min(begin+part.Dst.Size, at+width); lo < hi && from != r.rank {
				seen := from*width - at
				r.copy(part.Dst.Slice(lo-begin, hi-begin), all.Slice(seen+lo, seen+hi))
			}
		}
		r.flush()
	}
}

// show gathers bytes [at, at+width) of every rank's input, padded where that is shorter, on all ranks.
func (r *Runner) show(op *hal.Op, via hal.Kind, lengths []int, at, width int) hal.Mem {
	all := r.temp(windowAll, r.size*width)
	mine := call.Clip(op.Src, at, min(at+width, max(at, lengths[r.rank])))
	sub := hal.Op{Kind: hal.AllGather, DType: op.DType, Seq: op.Seq, Count: width / op.DType.Size(), Dst: all, Src: mine}
	switch {
	case via == hal.Broadcast:
		r.copy(all.Slice(r.rank*width, r.rank*width+mine.Size), mine)
		for root, length := range lengths {
			r.broadcast(op, root, all.Slice(root*width, root*width+max(0, min(width, length-at))))
		}
		return all
	case via == hal.AllToAll || via == hal.AllToAllV:
		sub.Kind, sub.Src = hal.AllToAll, r.temp(windowOne, all.Size)
		for to := range r.size {
			r.copy(sub.Src.Slice(to*width, to*width+mine.Size), mine)
		}
	case mine.Size < width:
		sub.Src = r.temp(windowOne, width)
		r.copy(sub.Src.Slice(0, mine.Size), mine)
	}
	r.direct(sub, via)
	return all
}

// share divides a budget of bytes among n, in whole elements of any type.
func share(budget, n int) int { return max(8, budget/n&^7) }

// barrier makes a Barrier from a call that no rank can finish before all have begun it.
func (r *Runner) barrier(op hal.Op, way *route.Route) {
	size := way.Wire.Size()
	m := r.temp(barrierArea, alignment+r.size*size)
	sub := hal.Op{Kind: way.Via, DType: way.Wire, Seq: op.Seq, Count: 1, Src: m.Slice(0, size), Dst: m.Slice(alignment, m.Size)}
	if way.Via == hal.AllReduce {
		sub.Reduce, sub.Dst = hal.Sum, sub.Dst.Slice(0, size)
	}
	r.flush() // a library may run one batch's calls side by side
	r.emit(sub)
	r.flush()
}
