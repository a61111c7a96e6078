package verify

import (
	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

// Call is one rank's arguments to an operation whose kind is not known until run time. Each kind ignores those
// that it does not take.
type Call struct {
	Kind                 hal.Kind
	Op                   hal.ReduceOp
	Root                 int
	Dst, Src             ccl.Buffer // Broadcast takes Dst
	DstCounts, SrcCounts []int
	Matrix               [][]int
}

// Add puts the call in b. Send and Recv both stand for an exchange with every rank, cut as for AllToAllV.
func (c Call) Add(b *ccl.Batch) {
	switch c.Kind {
	case hal.AllReduce:
		b.AllReduce(c.Dst, c.Src, c.Op)
	case hal.Reduce:
		b.Reduce(c.Dst, c.Src, c.Op, c.Root)
	case hal.Broadcast:
		b.Broadcast(c.Dst, c.Root)
	case hal.AllGather:
		b.AllGather(c.Dst, c.Src)
	case hal.AllGatherV:
		b.AllGatherV(c.Dst, c.Src, c.DstCounts)
	case hal.ReduceScatter:
		b.ReduceScatter(c.Dst, c.Src, c.Op)
	case hal.ReduceScatterV:
		b.ReduceScatterV(c.Dst, c.Src, c.SrcCounts, c.Op)
	case hal.Gather:
		b.Gather(c.Dst, c.Src, c.Root)
	case hal.Scatter:
		b.Scatter(c.Dst, c.Src, c.Root)
	case hal.AllToAll:
		b.AllToAll(c.Dst, c.Src)
	case hal.AllToAllV:
		b.AllToAllV(c.Dst, c.Src, c.DstCounts, c.SrcCounts)
	case hal.AllToAllVC:
		b.AllToAllVC(c.Dst, c.Src, c.Matrix)
	case hal.Send, hal.Recv:
		sent, received := 0, 0
		for peer := range c.SrcCounts {
			b.Send(c.Src.Sub(sent, sent+c.SrcCounts[peer]), peer)
			b.Recv(c.Dst.Sub(received, received+c.DstCounts[peer]), peer)
			sent, received = sent+c.SrcCounts[peer], received+c.DstCounts[peer]
		}
	case hal.Barrier:
		b.Barrier()
	}
}
