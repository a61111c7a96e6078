package mixed

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
)

// pairs runs the share of Gather, Scatter and the AllToAll forms that lies between groups. No two ranks want the
// same data, so each part goes straight to its rank. A chunk is the same slice of every part; ranks may differ in
// how many they have, but the two ends of a part agree.
type pairs struct{ *conn }

// flow returns the bytes that from gives to. One of them is this rank.
func (c *conn) flow(from, to int) int { return lower.Flow(&c.op, c.rank, from, to) * c.op.DType.Size() }

func (p pairs) step() int { return max(1, p.chunk/len(p.groupOf)) }

func (p pairs) chunks() int {
	longest := 0
	for peer := range p.groupOf {
		if p.foreign(peer) {
			longest = max(longest, p.flow(p.rank, peer), p.flow(peer, p.rank))
		}
	}
	return ceilDiv(longest, p.step())
}

func (p pairs) collect(ctx context.Context, chunk int) error {
	parcel, from, to := &p.slots[chunk%2].parcel, chunk*p.step(), (chunk+1)*p.step()
	src, dst := 0, 0
	for peer := range p.groupOf {
		out, in := p.flow(p.rank, peer), p.flow(peer, p.rank)
		if p.foreign(peer) {
			parcel.add(hal.Send, peer, p.op.Src.Slice(src+min(from, out), src+min(to, out)))
			parcel.add(hal.Recv, peer, p.op.Dst.Slice(dst+min(from, in), dst+min(to, in)))
		}
		src, dst = src+out, dst+in
	}
	return parcel.pack(ctx, p.copier)
}

func (p pairs) cross(ctx context.Context, chunk int) error {
	return p.overBridge(ctx, p.slots[chunk%2].parcel.ops)
}

func (p pairs) spread(ctx context.Context, chunk int) error {
	return p.slots[chunk%2].parcel.unpack(ctx, p.copier)
}

// pairsInGroup runs the share of the same calls that lies within this rank's group, as a call of the same kind.
func (c *conn) pairsInGroup(ctx context.Context) error {
	if c.op.Kind.Rooted() && c.foreign(c.op.Peer) {
		return nil
	}
	call := c.restrict()
	out := func(peer int) int { return c.flow(c.rank, peer) }
	in := func(peer int) int { return c.flow(peer, c.rank) }
	var srcApart, dstApart bool
	call.Src, srcApart = c.memberParts(c.op.Src, out, &c.host)
	call.Dst, dstApart = c.memberParts(c.op.Dst, in, &c.spare)
	if srcApart {
		err := c.eachMemberPart(c.op.Src, call.Src, out, func(part, packed hal.Mem) error { return c.copier.Copy(ctx, packed, part) })
		if err != nil {
			return err
		}
	}
	var err error
	if len(c.members()) == 1 {
		err = c.copier.Copy(ctx, call.Dst, call.Src)
	} else {
		err = c.inGroup(ctx, call)
	}
	if err != nil || !dstApart {
		return err
	}
	return c.eachMemberPart(c.op.Dst, call.Dst, in, func(part, packed hal.Mem) error { return c.copier.Copy(ctx, part, packed) })
}

// restrict returns the current call as this rank's group sees it, without buffers.
func (c *conn) restrict() hal.Op {
	op, members := &c.op, c.members()
	call := hal.Op{Kind: op.Kind, DType: op.DType, Count: op.Count}
	if op.Kind.Rooted() {
		call.Peer = c.placeOf[op.Peer]
	}
	if op.Kind != hal.AllToAllV && op.Kind != hal.AllToAllVC {
		return call
	}
	c.counts, call.Count = c.counts[:0], 0
	for _, counts := range [][]int{op.SrcCounts, op.DstCounts} {
		for _, peer := range members {
			c.counts = append(c.counts, counts[peer])
		}
	}
	n := len(members)
	if op.Kind == hal.AllToAllVC {
		for _, from := range members {
			for _, to := range members {
				count := lower.Flow(op, c.rank, from, to)
				c.counts, call.Count = append(c.counts, count), call.Count+count
			}
		}
		call.Matrix = c.counts[2*n:]
	}
	call.SrcCounts, call.DstCounts = c.counts[:n], c.counts[n:2*n]
	return call
}

// memberParts returns the group's parts of m as one run. If foreign parts lie between them, it returns as much of
// spare instead, and apart is true.
func (c *conn) memberParts(m hal.Mem, size func(peer int) int, spare *lower.Buffer) (_ hal.Mem, apart bool) {
	at, begin, total := 0, 0, 0
	for peer := range c.groupOf {
		if !c.foreign(peer) && size(peer) > 0 {
			if total == 0 {
				begin = at
			}
			apart = apart || at != begin+total
			total += size(peer)
		}
		at += size(peer)
	}
	if apart {
		return hal.HostMem(spare.Take(total)), true
	}
	return m.Slice(begin, begin+total), false
}

// eachMemberPart pairs the group's parts of m with their places in packed.
func (c *conn) eachMemberPart(m, packed hal.Mem, size func(peer int) int, do func(part, packed hal.Mem) error) error {
	at := 0
	for peer := range c.groupOf {
		if !c.foreign(peer) {
			if err := do(m.Slice(at, at+size(peer)), packed.Slice(0, size(peer))); err != nil {
				return err
			}
			packed = packed.Slice(size(peer), packed.Size)
		}
		at += size(peer)
	}
	return nil
}

// messages runs a batch's sends and receives. A peer may issue its side of them singly and in any order, so all are
// in flight at once and whole, those within the group beside those on the bridge.
func (c *conn) messages(ctx context.Context, ops []hal.Op) error {
	c.inner = c.inner[:0]
	for _, op := range ops {
		if c.foreign(op.Peer) {
			c.slots[0].parcel.add(op.Kind, op.Peer, *buffer(&op))
		} else {
			op.Peer = c.placeOf[op.Peer]
			c.inner = append(c.inner, op)
		}
	}
	switch {
	case len(c.inner) == 0:
		return c.foreignMessages(ctx)
	case len(c.slots[0].parcel.ops) == 0:
		return c.inWorld(c.runner.Do(ctx, c.inner, c.use))
	default:
		return c.allMessages(ctx)
	}
}

func (c *conn) allMessages(ctx context.Context) error {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return c.foreignMessages(ctx) })
	both.Go(func() error { return c.inWorld(c.runner.Do(ctx, c.inner, c.use)) })
	return both.Wait()
}

func (c *conn) foreignMessages(ctx context.Context) error {
	parcel := &c.slots[0].parcel
	if err := parcel.pack(ctx, c.copier); err != nil {
		return err
	}
	if err := c.overBridge(ctx, parcel.ops); err != nil {
		return err
	}
	return parcel.unpack(ctx, c.copier)
}
