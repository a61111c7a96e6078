package ccl

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Batch lists independent operations to issue as one group, by [Comm.Do], [Comm.Start] or [Comm.Enqueue].
// Its zero value is ready, and it can be run again. It keeps the buffers that it is given, and copies the counts.
//
// The sends and receives progress together, matched per peer in list order. The collectives follow in list order.
// No operation may write what another uses. If one is refused, none runs. It holds at most 1,048,576 messages.
//
// No message of a Batch moves until every peer has entered its side of all of them, as on NCCL and HCCL. A program
// that needs one to arrive before another is entered gets [ErrMismatch], unless [WithCheck] has turned the check off.
type Batch struct {
	requests []call.Request
	counts   []int
	rows     [][]int
}

// Reset empties the batch, and keeps its memory for the next use.
func (b *Batch) Reset() {
	clear(b.requests)
	b.requests, b.counts, b.rows = b.requests[:0], b.counts[:0], b.rows[:0]
}

func (b *Batch) add(r call.Request) { b.requests = append(b.requests, r) }

func (b *Batch) keep(counts []int) []int {
	b.counts = append(b.counts, counts...)
	return b.counts[len(b.counts)-len(counts):]
}

func (b *Batch) keepRows(counts [][]int) [][]int {
	for _, row := range counts {
		b.rows = append(b.rows, b.keep(row))
	}
	return b.rows[len(b.rows)-len(counts):]
}

// AllReduce adds a [Comm.AllReduce].
func (b *Batch) AllReduce(dst, src Buffer, op ReduceOp) {
	b.add(call.Request{Kind: hal.AllReduce, Reduce: op, Dst: dst.b, Src: src.b})
}

// Reduce adds a [Comm.Reduce].
func (b *Batch) Reduce(dst, src Buffer, op ReduceOp, root int) {
	b.add(call.Request{Kind: hal.Reduce, Reduce: op, Peer: root, Dst: dst.b, Src: src.b})
}

// Broadcast adds a [Comm.Broadcast].
func (b *Batch) Broadcast(buf Buffer, root int) {
	b.add(call.Request{Kind: hal.Broadcast, Peer: root, Dst: buf.b})
}

// AllGather adds a [Comm.AllGather].
func (b *Batch) AllGather(dst, src Buffer) {
	b.add(call.Request{Kind: hal.AllGather, Dst: dst.b, Src: src.b})
}

// AllGatherV adds a [Comm.AllGatherV].
func (b *Batch) AllGatherV(dst, src Buffer, counts []int) {
	b.add(call.Request{Kind: hal.AllGatherV, Dst: dst.b, Src: src.b, DstCounts: b.keep(counts)})
}

// ReduceScatter adds a [Comm.ReduceScatter].
func (b *Batch) ReduceScatter(dst, src Buffer, op ReduceOp) {
	b.add(call.Request{Kind: hal.ReduceScatter, Reduce: op, Dst: dst.b, Src: src.b})
}

// ReduceScatterV adds a [Comm.ReduceScatterV].
func (b *Batch) ReduceScatterV(dst, src Buffer, counts []int, op ReduceOp) {
	b.add(call.Request{Kind: hal.ReduceScatterV, Reduce: op, Dst: dst.b, Src: src.b, SrcCounts: b.keep(counts)})
}

// Gather adds a [Comm.Gather].
func (b *Batch) Gather(dst, src Buffer, root int) {
	b.add(call.Request{Kind: hal.Gather, Peer: root, Dst: dst.b, Src: src.b})
}

// Scatter adds a [Comm.Scatter].
func (b *Batch) Scatter(dst, src Buffer, root int) {
	b.add(call.Request{Kind: hal.Scatter, Peer: root, Dst: dst.b, Src: src.b})
}

// AllToAll adds a [Comm.AllToAll].
func (b *Batch) AllToAll(dst, src Buffer) {
	b.add(call.Request{Kind: hal.AllToAll, Dst: dst.b, Src: src.b})
}

// AllToAllV adds a [Comm.AllToAllV].
func (b *Batch) AllToAllV(dst, src Buffer, dstCounts, srcCounts []int) {
	b.add(call.Request{Kind: hal.AllToAllV, Dst: dst.b, Src: src.b, DstCounts: b.keep(dstCounts), SrcCounts: b.keep(srcCounts)})
}

// AllToAllVC adds a [Comm.AllToAllVC].
func (b *Batch) AllToAllVC(dst, src Buffer, counts [][]int) {
	b.add(call.Request{Kind: hal.AllToAllVC, Dst: dst.b, Src: src.b, Matrix: b.keepRows(counts)})
}

// Send adds a [Comm.Send].
func (b *Batch) Send(src Buffer, peer int) {
	b.add(call.Request{Kind: hal.Send, Peer: peer, Src: src.b})
}

// Recv adds a [Comm.Recv].
func (b *Batch) Recv(dst Buffer, peer int) {
	b.add(call.Request{Kind: hal.Recv, Peer: peer, Dst: dst.b})
}

// Barrier adds a [Comm.Barrier].
func (b *Batch) Barrier() {
	b.add(call.Request{Kind: hal.Barrier})
}
