package verify

import (
	"context"
	"fmt"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

// Trial is one rank's part in a Case, with its buffers.
type Trial struct {
	Case
	comm    *ccl.Comm
	shape   shape
	regions []*region

	dstIn, srcIn *region
	dstAt, srcAt int
	dst, src     ccl.Buffer
	ring         ccl.Batch // Send only
}

// Wrong counts wrong elements.
type Wrong struct {
	Count   int
	Example string // describes one of them
}

func newTrial(c *ccl.Comm, cs Case) *Trial {
	if cs.Kind == hal.Barrier {
		cs.DType = hal.Uint8
	}
	if !cs.Kind.Reduces() {
		cs.Op = 0
	}
	cs.InPlace = cs.InPlace && HasInPlace(cs.Kind)
	t := &Trial{Case: cs, comm: c, shape: cs.shape(c.Rank(), c.Size())}
	t.layOut()
	t.describeContents()
	return t
}

func (t *Trial) layOut() {
	add := func(length, bit int) *region {
		onDevice := t.Place == Allocated || t.Place == Mixed && (t.comm.Rank()+t.Seed)&bit != 0
		t.regions = append(t.regions, newRegion(t.Case, length, onDevice))
		return t.regions[len(t.regions)-1]
	}
	dstLen, srcLen := t.shape.dstLen(), t.shape.src
	if !t.InPlace && t.Kind != hal.Broadcast {
		t.srcIn, t.dstIn = add(srcLen, 1), add(dstLen, 2)
		return
	}
	t.srcIn = add(max(dstLen, srcLen), 1)
	t.dstIn = t.srcIn
	if dstLen > srcLen {
		t.srcAt = t.shape.own
	} else if dstLen < srcLen {
		t.dstAt = t.shape.own
	}
}

func (t *Trial) describeContents() {
	in := &inputs{dtype: t.DType, op: t.Op, ranks: t.comm.Size(), seed: uint64(t.Seed)}
	rank := t.comm.Rank()
	t.srcIn.before = overlay(t.srcIn.before, t.srcIn.holding(t.srcAt, t.shape.src, "src, which must not change",
		func(i int) uint64 { return in.element(rank, i) }))
	for _, r := range t.regions {
		r.after = r.before
	}
	at := t.dstAt
	for _, p := range t.shape.dst {
		var s stretch
		if p.origin == allRanks {
			s = t.dstIn.holding(at, p.count, "dst", func(i int) uint64 { return in.reduced(p.start + i) })
			s.reduced = in
		} else {
			s = t.dstIn.holding(at, p.count, fmt.Sprint("dst, from rank ", p.origin),
				func(i int) uint64 { return in.element(p.origin, p.start+i) })
		}
		t.dstIn.after = overlay(t.dstIn.after, s)
		at += p.count
	}
}

// bind makes the buffers, once the regions have memory.
func (t *Trial) bind() {
	t.dst, t.src = t.dstIn.buffer(t.dstAt, t.shape.dstLen()), t.srcIn.buffer(t.srcAt, t.shape.src)
	if t.Kind == hal.Reduce && t.InPlace {
		t.dst = t.src // where it is ignored too
	}
	if t.Kind == hal.Send {
		t.Add(&t.ring)
	}
}

// Refill restores the buffers to what they held before the call.
func (t *Trial) Refill(ctx context.Context) error {
	for _, r := range t.regions {
		r.fill()
		if r.onDevice {
			if err := t.comm.Copy(ctx, r.memory, ccl.SliceAs(r.image, r.dtype)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Inspect compares the buffers and their guards with what one call should have left.
func (t *Trial) Inspect(ctx context.Context) (Wrong, error) { return t.inspect(ctx, true) }

func (t *Trial) inspect(ctx context.Context, ran bool) (wrong Wrong, err error) {
	for _, r := range t.regions {
		if r.onDevice {
			clear(r.image)
			if err := t.comm.Copy(ctx, ccl.SliceAs(r.image, r.dtype), r.memory); err != nil {
				return wrong, err
			}
		}
		if ran {
			r.compare(r.after, &wrong)
		} else {
			r.compare(r.before, &wrong)
		}
	}
	return wrong, nil
}

// Do makes the call through the operation's own method. It allocates nothing.
func (t *Trial) Do(ctx context.Context) error {
	c, s := t.comm, &t.shape
	switch t.Kind {
	case hal.AllReduce:
		return c.AllReduce(ctx, t.dst, t.src, t.Op)
	case hal.Reduce:
		return c.Reduce(ctx, t.dst, t.src, t.Op, t.Root)
	case hal.Broadcast:
		return c.Broadcast(ctx, t.dst, t.Root)
	case hal.AllGather:
		return c.AllGather(ctx, t.dst, t.src)
	case hal.AllGatherV:
		return c.AllGatherV(ctx, t.dst, t.src, s.dstCounts)
	case hal.ReduceScatter:
		return c.ReduceScatter(ctx, t.dst, t.src, t.Op)
	case hal.ReduceScatterV:
		return c.ReduceScatterV(ctx, t.dst, t.src, s.srcCounts, t.Op)
	case hal.Gather:
		return c.Gather(ctx, t.dst, t.src, t.Root)
	case hal.Scatter:
		return c.Scatter(ctx, t.dst, t.src, t.Root)
	case hal.AllToAll:
		return c.AllToAll(ctx, t.dst, t.src)
	case hal.AllToAllV:
		return c.AllToAllV(ctx, t.dst, t.src, s.dstCounts, s.srcCounts)
	case hal.AllToAllVC:
		return c.AllToAllVC(ctx, t.dst, t.src, s.matrix)
	case hal.Send:
		return c.Do(ctx, &t.ring)
	case hal.Recv:
		switch next := (t.Root + 1) % c.Size(); c.Rank() {
		case t.Root:
			return c.Send(ctx, t.src, next)
		case next:
			return c.Recv(ctx, t.dst, t.Root)
		}
		return nil
	default:
		return c.Barrier(ctx)
	}
}

// Add puts the call in b. For a lone Recv that is nothing on all but two ranks.
func (t *Trial) Add(b *ccl.Batch) {
	rank, n, s := t.comm.Rank(), t.comm.Size(), &t.shape
	switch t.Kind {
	case hal.Send:
		b.Send(t.src, (rank+t.Root)%n)
		b.Recv(t.dst, (rank+n-t.Root)%n)
	case hal.Recv:
		switch next := (t.Root + 1) % n; rank {
		case t.Root:
			b.Send(t.src, next)
		case next:
			b.Recv(t.dst, t.Root)
		}
	default:
		Call{
			Kind: t.Kind, Op: t.Op, Root: t.Root, Dst: t.dst, Src: t.src,
			DstCounts: s.dstCounts, SrcCounts: s.srcCounts, Matrix: s.matrix,
		}.Add(b)
	}
}
