package mixed

import (
	"context"

	"github.com/ccl/ccl/hal"
)

// whole runs AllReduce, Reduce and Broadcast.
//
// Each group deals a chunk out to its ranks in equal blocks. Cut at every group's block boundaries, the chunk falls
// into segments that have exactly one holder in each group. Each element has one owner among its holders, which
// reduces the groups' partial results and tells the other holders. So all ranks get the same bits.
type whole struct{ *Runner }

func (w whole) step() int { return max(1, w.chunk/partialOf(&w.op).Size()) }

func (w whole) chunks() int { return ceilDiv(w.op.Count, w.step()) }

// span is a chunk, and this rank's block of it. All are in elements.
type span struct {
	at, count int // the chunk, in the vector
	block     int // the length of a block in this group; the last ones may be short or empty
	from, to  int // this rank's block, in the chunk
}

func (w whole) span(chunk int) span {
	s := span{at: chunk * w.step()}
	s.count = min(w.step(), w.op.Count-s.at)
	s.block = ceilDiv(s.count, len(w.members()))
	s.from, s.to = min(w.place*s.block, s.count), min((w.place+1)*s.block, s.count)
	return s
}

func (w whole) atRoot() bool { return !w.foreign(w.op.Peer) }

func (w whole) collect(ctx context.Context, chunk int) error {
	s, slot, size := w.span(chunk), &w.slots[chunk%2], w.op.DType.Size()
	src := elements(w.op.Src, size, s.at, s.at+s.count)
	if w.op.Kind == hal.Broadcast {
		if !w.atRoot() {
			return nil
		}
		if len(w.members()) > 1 {
			call := hal.Op{Kind: hal.Broadcast, DType: w.op.DType, Peer: w.placeOf[w.op.Peer], Count: s.count, Dst: src, Src: src}
			if err := w.inGroup(ctx, call); err != nil {
				return err
			}
		}
		result := slot.result.Take(s.block * size)
		return w.copier.Copy(ctx, hal.HostMem(result[:(s.to-s.from)*size]), elements(src, size, s.from, s.to))
	}
	wire := partialOf(&w.op).Size()
	if padded := s.block * len(w.members()); padded != s.count || w.widens() {
		all, err := w.workspace(padded*wire, w.widens())
		if err != nil {
			return err
		}
		if err := w.load(ctx, elements(all, wire, 0, s.count), src); err != nil {
			return err
		}
		src = all
	}
	return w.reduceScatter(ctx, hal.HostMem(slot.partial.Take(s.block*wire)), src)
}

// segmentEnd returns the end of the segment that begins at element at of the chunk.
func (w whole) segmentEnd(s span, at int) int {
	end := s.to
	for _, g := range w.groups {
		block := ceilDiv(s.count, len(g.ranks))
		end = min(end, (at/block+1)*block)
	}
	return end
}

// share returns group g's holder of the segment [at, end), and the elements of this rank's block that it owns there.
// In AllReduce the holders own equal shares. Otherwise the root's group owns all.
func (w whole) share(s span, g, at, end int) (holder, from, to int) {
	ranks := w.groups[g].ranks
	holder, from = ranks[at/ceilDiv(s.count, len(ranks))], at-s.from
	switch k := len(w.groups); {
	case w.op.Kind == hal.AllReduce:
		return holder, from + (end-at)*g/k, from + (end-at)*(g+1)/k
	case g == w.groupOf[w.op.Peer]:
		return holder, from, end - s.from
	default:
		return holder, from, from
	}
}

func (w whole) cross(ctx context.Context, chunk int) error {
	s, slot, size := w.span(chunk), &w.slots[chunk%2], w.op.DType.Size()
	result := hal.HostMem(slot.result.Take(s.block * size))
	if w.op.Kind != hal.Broadcast {
		if err := w.reduceAtOwners(ctx, s, slot, result); err != nil || w.op.Kind == hal.Reduce {
			return err
		}
	}
	return w.trade(ctx, s, slot, func(_, ownFrom, ownTo, from, to int) (send, recv hal.Mem) {
		return elements(result, size, ownFrom, ownTo), elements(result, size, from, to)
	})
}

// trade exchanges a message, for each segment of this rank's block, with its holder in every other group g.
// pair picks the buffers, given the elements that this rank owns there and those that the holder does.
func (w whole) trade(ctx context.Context, s span, slot *slot, pair func(g, ownFrom, ownTo, from, to int) (send, recv hal.Mem)) error {
	for at := s.from; at < s.to; at = w.segmentEnd(s, at) {
		end := w.segmentEnd(s, at)
		_, ownFrom, ownTo := w.share(s, w.home, at, end)
		for g := range w.groups {
			if holder, from, to := w.share(s, g, at, end); g != w.home {
				send, recv := pair(g, ownFrom, ownTo, from, to)
				slot.batch.add(hal.Send, holder, send)
				slot.batch.add(hal.Recv, holder, recv)
			}
		}
	}
	return w.exchange(ctx, &slot.batch)
}

func (w whole) reduceAtOwners(ctx context.Context, s span, slot *slot, result hal.Mem) error {
	wire := partialOf(&w.op).Size()
	partial := hal.HostMem(slot.partial.Take(s.block * wire))
	inbox := hal.HostMem(slot.inbox.Take(len(w.groups) * partial.Size))
	of := func(g, from, to int) hal.Mem {
		if g == w.home {
			return elements(partial, wire, from, to)
		}
		return elements(inbox, wire, g*s.block+from, g*s.block+to)
	}
	if err := w.trade(ctx, s, slot, func(g, ownFrom, ownTo, from, to int) (send, recv hal.Mem) {
		return of(w.home, from, to), of(g, ownFrom, ownTo)
	}); err != nil {
		return err
	}
	for at := s.from; at < s.to; at = w.segmentEnd(s, at) {
		end := w.segmentEnd(s, at)
		_, from, to := w.share(s, w.home, at, end)
		slot.srcs = slot.srcs[:0]
		for g := range w.groups {
			slot.srcs = append(slot.srcs, of(g, from, to).Bytes())
		}
		w.fold(elements(result, w.op.DType.Size(), from, to).Bytes(), slot.srcs)
	}
	return nil
}

func (w whole) spread(ctx context.Context, chunk int) error {
	if w.op.Kind == hal.Broadcast && w.atRoot() || w.op.Kind == hal.Reduce && !w.atRoot() {
		return nil
	}
	s, size := w.span(chunk), w.op.DType.Size()
	result := hal.HostMem(w.slots[chunk%2].result.Take(s.block * size))
	var dst hal.Mem
	if w.op.Dst.Size > 0 {
		dst = elements(w.op.Dst, size, s.at, s.at+s.count)
	}
	if dst.Size == len(w.members())*result.Size {
		return w.allGather(ctx, dst, result)
	}
	all, err := w.workspace(len(w.members())*result.Size, false)
	if err != nil {
		return err
	}
	if err := w.allGather(ctx, all, result); err != nil {
		return err
	}
	return w.copier.Copy(ctx, dst, all.Slice(0, dst.Size))
}
