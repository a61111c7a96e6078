package mixed

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// sliced is what AllGather and ReduceScatter, and their V forms, have in common: the vector has a part for each rank.
//
// A chunk is the same slice of every part. A group lays it out as one block for each of its ranks: that rank's own
// slice, then an equal share of the foreign ranks' slices, for which the rank is the group's proxy on the bridge.
// So one call within the group serves its own ranks and the foreign ones, and a slice crosses once for each group.
type sliced struct{ *Runner }

// part returns rank's part of the vector.
func (p sliced) part(rank int) hal.Mem {
	if p.op.Kind.Reduces() {
		return p.parts[rank].Src
	}
	return p.parts[rank].Dst
}

func (p sliced) count(rank int) int { return p.part(rank).Size / p.op.DType.Size() }

func (p sliced) step() int { return max(1, p.chunk/partialOf(&p.op).Size()/len(p.groupOf)) }

func (p sliced) chunks() int { return ceilDiv(call.LongestPart(&p.op), p.step()) }

// length returns the elements in rank's slice.
func (p sliced) length(chunk, rank int) int {
	return max(0, min(p.step(), p.count(rank)-chunk*p.step()))
}

// mine returns this rank's slice of m, which holds its part.
func (p sliced) mine(chunk int, m hal.Mem) hal.Mem {
	at := min(chunk*p.step(), p.count(p.rank))
	return elements(m, p.op.DType.Size(), at, at+p.length(chunk, p.rank))
}

// shape is the lengths of the two halves of a block, in elements.
type shape struct{ own, proxied int }

func (s shape) block() int { return s.own + s.proxied }

// shape returns group g's blocks, and where this rank's slice begins among the slices that are foreign to g.
func (p sliced) shape(chunk, g int) (s shape, begin int) {
	foreign := 0
	for rank, in := range p.groupOf {
		if rank == p.rank {
			begin = foreign
		}
		if in == g {
			s.own = max(s.own, p.length(chunk, rank))
		} else {
			foreign += p.length(chunk, rank)
		}
	}
	s.proxied = ceilDiv(foreign, len(p.groups[g].ranks))
	return s, begin
}

// run is some consecutive elements of one rank's slice, which lie in one block.
type run struct {
	rank   int     // whose slice it is
	vector hal.Mem // where it is in the whole vector
	place  int     // whose block it is in
	at     int     // where it begins in that block
	count  int
}

// runs yields the whole chunk as this rank's group lays it out.
func (p sliced) runs(chunk int, s shape, yield func(run) error) error {
	foreign, size := 0, p.op.DType.Size()
	for rank := range p.groupOf {
		done, left := chunk*p.step(), p.length(chunk, rank)
		for left > 0 {
			r := run{rank: rank, place: p.placeOf[rank], count: left}
			if p.foreign(rank) {
				r.place, r.at = foreign/s.proxied, s.own+foreign%s.proxied
				r.count = min(left, s.block()-r.at)
				foreign += r.count
			}
			r.vector = elements(p.part(rank), size, done, done+r.count)
			if err := yield(r); err != nil {
				return err
			}
			done, left = done+r.count, left-r.count
		}
	}
	return nil
}

// asProxy adds a message with each foreign rank that has elements in this rank's block.
func (p sliced) asProxy(chunk int, s shape, k hal.Kind, block hal.Mem) error {
	size := partialOf(&p.op).Size()
	return p.runs(chunk, s, func(r run) error {
		if r.place == p.place && r.rank != p.rank {
			p.slots[chunk%2].batch.add(k, r.rank, elements(block, size, r.at, r.at+r.count))
		}
		return nil
	})
}

// withProxies adds a message with each of this rank's proxies in group g, about this rank's slice.
func (p sliced) withProxies(chunk, g int, k hal.Kind, slice hal.Mem) {
	s, begin := p.shape(chunk, g)
	size := partialOf(&p.op).Size()
	for done, length := 0, slice.Size/size; done < length; {
		count := min(length-done, s.proxied-(begin+done)%s.proxied)
		p.slots[chunk%2].batch.add(k, p.groups[g].ranks[(begin+done)/s.proxied], elements(slice, size, done, done+count))
		done += count
	}
}

// gathered runs AllGather and AllGatherV.
type gathered struct{ sliced }

func (p gathered) block(chunk int) (shape, hal.Mem) {
	s, _ := p.shape(chunk, p.home)
	return s, hal.HostMem(p.slots[chunk%2].result.Take(s.block() * p.op.DType.Size()))
}

func (p gathered) collect(ctx context.Context, chunk int) error {
	_, block := p.block(chunk)
	src := p.mine(chunk, p.op.Src)
	return p.copier.Copy(ctx, block.Slice(0, src.Size), src)
}

func (p gathered) cross(ctx context.Context, chunk int) error {
	s, block := p.block(chunk)
	for g := range p.groups {
		if g != p.home {
			p.withProxies(chunk, g, hal.Send, elements(block, p.op.DType.Size(), 0, p.length(chunk, p.rank)))
		}
	}
	if err := p.asProxy(chunk, s, hal.Recv, block); err != nil {
		return err
	}
	return p.exchange(ctx, &p.slots[chunk%2].batch)
}

func (p gathered) spread(ctx context.Context, chunk int) error {
	s, all := p.block(chunk)
	if n := len(p.members()); n > 1 {
		block := all
		var err error
		if all, err = p.workspace(n*block.Size, false); err != nil {
			return err
		}
		if err := p.allGather(ctx, all, block); err != nil {
			return err
		}
	}
	size := p.op.DType.Size()
	return p.runs(chunk, s, func(r run) error {
		at := r.place*s.block() + r.at
		return p.copier.Copy(ctx, r.vector, elements(all, size, at, at+r.count))
	})
}

// scattered runs ReduceScatter and ReduceScatterV.
type scattered struct{ sliced }

func (p scattered) block(chunk int) (shape, hal.Mem) {
	s, _ := p.shape(chunk, p.home)
	return s, hal.HostMem(p.slots[chunk%2].partial.Take(s.block() * partialOf(&p.op).Size()))
}

func (p scattered) collect(ctx context.Context, chunk int) error {
	s, block := p.block(chunk)
	all, err := p.workspace(len(p.members())*block.Size, p.widens())
	if err != nil {
		return err
	}
	wire := partialOf(&p.op).Size()
	err = p.runs(chunk, s, func(r run) error {
		at := r.place*s.block() + r.at
		return p.load(ctx, elements(all, wire, at, at+r.count), r.vector)
	})
	if err != nil {
		return err
	}
	return p.reduceScatter(ctx, block, all)
}

func (p scattered) cross(ctx context.Context, chunk int) error {
	s, block := p.block(chunk)
	slot, length, wire := &p.slots[chunk%2], p.length(chunk, p.rank), partialOf(&p.op).Size()
	inbox := hal.HostMem(slot.inbox.Take(len(p.groups) * length * wire))
	slot.srcs = slot.srcs[:0]
	for g := range p.groups {
		partial := elements(block, wire, 0, length)
		if g != p.home {
			partial = elements(inbox, wire, g*length, (g+1)*length)
			p.withProxies(chunk, g, hal.Recv, partial)
		}
		slot.srcs = append(slot.srcs, partial.Bytes())
	}
	if err := p.asProxy(chunk, s, hal.Send, block); err != nil {
		return err
	}
	if err := p.exchange(ctx, &slot.batch); err != nil {
		return err
	}
	p.fold(slot.result.Take(length*p.op.DType.Size()), slot.srcs)
	return nil
}

func (p scattered) spread(ctx context.Context, chunk int) error {
	dst := p.mine(chunk, p.op.Dst)
	return p.copier.Copy(ctx, dst, hal.HostMem(p.slots[chunk%2].result.Take(dst.Size)))
}
