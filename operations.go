package ccl

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Each method here returns when this rank's dst is ready and its src may be reused.

func (c *Comm) one(ctx context.Context, r *[1]call.Request) error {
	if c.absent() {
		return errAbsent(call.Name(r[0].Kind))
	}
	if err := c.c.Do(ctx, r[:], c.use); err != nil {
		return c.wrap(call.Name(r[0].Kind), err)
	}
	return nil
}

// AllReduce sets dst, on every rank, to the element-wise reduction of all ranks' src. They have one length.
func (c *Comm) AllReduce(ctx context.Context, dst, src Buffer, op ReduceOp) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.AllReduce, Reduce: op, Dst: dst.b, Src: src.b}})
}

// Reduce is [Comm.AllReduce] with the result on root only.
func (c *Comm) Reduce(ctx context.Context, dst, src Buffer, op ReduceOp, root int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Reduce, Reduce: op, Peer: root, Dst: dst.b, Src: src.b}})
}

// Broadcast copies root's buf to every other rank's.
func (c *Comm) Broadcast(ctx context.Context, buf Buffer, root int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Broadcast, Peer: root, Dst: buf.b}})
}

// AllGather fills dst with every rank's src, in rank order. dst is Size times as long as src.
func (c *Comm) AllGather(ctx context.Context, dst, src Buffer) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.AllGather, Dst: dst.b, Src: src.b}})
}

// AllGatherV is [Comm.AllGather] where rank r gives counts[r] elements. All ranks pass the same counts.
func (c *Comm) AllGatherV(ctx context.Context, dst, src Buffer, counts []int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.AllGatherV, Dst: dst.b, Src: src.b, DstCounts: counts}})
}

// ReduceScatter reduces all ranks' src, and leaves part r of the result in rank r's dst.
// src is Size times as long as dst.
func (c *Comm) ReduceScatter(ctx context.Context, dst, src Buffer, op ReduceOp) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.ReduceScatter, Reduce: op, Dst: dst.b, Src: src.b}})
}

// ReduceScatterV is [Comm.ReduceScatter] where part r has counts[r] elements. All ranks pass the same counts.
func (c *Comm) ReduceScatterV(ctx context.Context, dst, src Buffer, counts []int, op ReduceOp) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.ReduceScatterV, Reduce: op, Dst: dst.b, Src: src.b, SrcCounts: counts}})
}

// Gather is [Comm.AllGather] with the result on root only.
func (c *Comm) Gather(ctx context.Context, dst, src Buffer, root int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Gather, Peer: root, Dst: dst.b, Src: src.b}})
}

// Scatter copies part r of root's src to rank r's dst. src is Size times as long as dst.
func (c *Comm) Scatter(ctx context.Context, dst, src Buffer, root int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Scatter, Peer: root, Dst: dst.b, Src: src.b}})
}

// AllToAll copies part j of rank i's src to part i of rank j's dst. Both have Size equal parts.
func (c *Comm) AllToAll(ctx context.Context, dst, src Buffer) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.AllToAll, Dst: dst.b, Src: src.b}})
}

// AllToAllV is [Comm.AllToAll] where this rank sends srcCounts[r] elements to rank r and receives dstCounts[r]
// from it. The parts are packed in rank order.
func (c *Comm) AllToAllV(ctx context.Context, dst, src Buffer, dstCounts, srcCounts []int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.AllToAllV, Dst: dst.b, Src: src.b, DstCounts: dstCounts, SrcCounts: srcCounts}})
}

// AllToAllVC is [Comm.AllToAllV] where all ranks pass the whole table, as counts[from][to].
func (c *Comm) AllToAllVC(ctx context.Context, dst, src Buffer, counts [][]int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.AllToAllVC, Dst: dst.b, Src: src.b, Matrix: counts}})
}

// Send gives src to peer's next Recv from this rank, and may wait until peer has called that.
func (c *Comm) Send(ctx context.Context, src Buffer, peer int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Send, Peer: peer, Src: src.b}})
}

// Recv fills dst from peer's next Send to this rank, which must have the same type and length.
func (c *Comm) Recv(ctx context.Context, dst Buffer, peer int) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Recv, Peer: peer, Dst: dst.b}})
}

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.one(ctx, &[1]call.Request{{Kind: hal.Barrier}})
}

// Await is a [Comm.Barrier] for ranks that wait until root has work for them. They wait on the host, for as long as ctx
// allows, and that time is neither logged as slow nor counted in [Comm.Stats]. Only root has the usual limit, from when
// it enters; if that passes, the others get [ErrPeer]. A dead rank is noticed as in any call.
func (c *Comm) Await(ctx context.Context, root int) error {
	if c.absent() {
		return errAbsent("Await")
	}
	return c.wrap("Await", c.c.Await(ctx, root))
}
