package mixed

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
)

// pairs runs the share of Gather, Scatter and the AllToAll forms that lies between groups. No two ranks want the
// same data, so each part goes straight to its rank. A chunk is the same slice of every part; ranks may differ in
// how many they have, but the two ends of a part agree.
type pairs struct{ *Runner }

func (p pairs) step() int { return max(1, p.chunk/len(p.groupOf)) }

func (p pairs) chunks() int {
	longest := 0
	for peer, part := range p.parts {
		if p.foreign(peer) {
			longest = max(longest, part.Src.Size, part.Dst.Size)
		}
	}
	return ceilDiv(longest, p.step())
}

func (p pairs) collect(ctx context.Context, chunk int) error {
	batch, from, to := &p.slots[chunk%2].batch, chunk*p.step(), (chunk+1)*p.step()
	for peer, part := range p.parts {
		if p.foreign(peer) {
			batch.add(hal.Send, peer, call.Clip(part.Src, from, to))
			batch.add(hal.Recv, peer, call.Clip(part.Dst, from, to))
		}
	}
	return batch.pack(ctx, p.copier)
}

func (p pairs) cross(ctx context.Context, chunk int) error {
	return p.overBridge(ctx, p.slots[chunk%2].batch.ops)
}

func (p pairs) spread(ctx context.Context, chunk int) error {
	return p.slots[chunk%2].batch.unpack(ctx, p.copier)
}

// pairsInGroup runs the share of the same calls that lies within this rank's group, as a call of the same kind.
func (r *Runner) pairsInGroup(ctx context.Context) error {
	if r.op.Kind.Rooted() && r.foreign(r.op.Peer) {
		return nil
	}
	inner := r.restrict()
	out := func(peer int) hal.Mem { return r.parts[peer].Src }
	in := func(peer int) hal.Mem { return r.parts[peer].Dst }
	var srcApart, dstApart bool
	inner.Src, srcApart = r.memberParts(out, &r.host)
	inner.Dst, dstApart = r.memberParts(in, &r.spare)
	if srcApart {
		err := r.eachMemberPart(inner.Src, out, func(part, packed hal.Mem) error { return r.copier.Copy(ctx, packed, part) })
		if err != nil {
			return err
		}
	}
	var err error
	if len(r.members()) == 1 {
		err = r.copier.Copy(ctx, inner.Dst, inner.Src)
	} else {
		err = r.inGroup(ctx, inner)
	}
	if err != nil || !dstApart {
		return err
	}
	return r.eachMemberPart(inner.Dst, in, func(part, packed hal.Mem) error { return r.copier.Copy(ctx, part, packed) })
}

// restrict returns the current call as this rank's group sees it, without buffers.
func (r *Runner) restrict() hal.Op {
	op, members := &r.op, r.members()
	inner := hal.Op{Kind: op.Kind, DType: op.DType, Count: op.Count}
	if op.Kind.Rooted() {
		inner.Peer = r.placeOf[op.Peer]
	}
	if op.Kind != hal.AllToAllV && op.Kind != hal.AllToAllVC {
		return inner
	}
	r.counts, inner.Count = r.counts[:0], 0
	for _, counts := range [][]int{op.SrcCounts, op.DstCounts} {
		for _, peer := range members {
			r.counts = append(r.counts, counts[peer])
		}
	}
	n := len(members)
	if op.Kind == hal.AllToAllVC {
		for _, from := range members {
			for _, to := range members {
				count := call.Flow(op, r.rank, from, to)
				r.counts, inner.Count = append(r.counts, count), inner.Count+count
			}
		}
		inner.Matrix = r.counts[2*n:]
	}
	inner.SrcCounts, inner.DstCounts = r.counts[:n], r.counts[n:2*n]
	return inner
}

// memberParts returns the group's parts of a buffer as one run. If foreign parts lie between them, it returns as much
// of spare instead, and apart is true.
func (r *Runner) memberParts(partOf func(peer int) hal.Mem, spare *scratch.Host) (all hal.Mem, apart bool) {
	gap := false
	for peer := range r.groupOf {
		switch part := partOf(peer); {
		case part.Size == 0:
		case r.foreign(peer):
			gap = all.Size > 0
		case all.Size == 0:
			all = part
		default:
			all.Size, apart = all.Size+part.Size, gap
		}
	}
	if apart {
		all = hal.HostMem(spare.Take(all.Size))
	}
	return all, apart
}

// eachMemberPart pairs the group's parts of a buffer with their places in packed.
func (r *Runner) eachMemberPart(packed hal.Mem, partOf func(peer int) hal.Mem, do func(part, packed hal.Mem) error) error {
	for _, peer := range r.members() {
		part := partOf(peer)
		if err := do(part, packed.Slice(0, part.Size)); err != nil {
			return err
		}
		packed = packed.Slice(part.Size, packed.Size)
	}
	return nil
}

// messages runs a batch's sends and receives. Peers may batch their sides differently, so all are in flight at once
// and whole, those within the group beside those on the bridge.
func (r *Runner) messages(ctx context.Context, ops []hal.Op) error {
	r.inner = r.inner[:0]
	for _, op := range ops {
		if r.foreign(op.Peer) {
			r.slots[0].batch.add(op.Kind, op.Peer, *buffer(&op))
		} else {
			op.Peer = r.placeOf[op.Peer]
			r.inner = append(r.inner, op)
		}
	}
	switch {
	case len(r.inner) == 0:
		return r.foreignMessages(ctx)
	case len(r.slots[0].batch.ops) == 0:
		return r.inWorld(r.own.Do(ctx, r.inner, r.use))
	default:
		return r.allMessages(ctx)
	}
}

func (r *Runner) allMessages(ctx context.Context) error {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return r.foreignMessages(ctx) })
	both.Go(func() error { return r.inWorld(r.own.Do(ctx, r.inner, r.use)) })
	return both.Wait()
}

func (r *Runner) foreignMessages(ctx context.Context) error {
	batch := &r.slots[0].batch
	if err := batch.pack(ctx, r.copier); err != nil {
		return err
	}
	if err := r.overBridge(ctx, batch.ops); err != nil {
		return err
	}
	return batch.unpack(ctx, r.copier)
}
