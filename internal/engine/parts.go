package engine

import (
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// streamFrom is the size of a result from which it is written past the cache, which it would only flush.
const streamFrom = 8 << 20

// parts describes any collective as bytes that go straight from rank to rank. Its slices have one entry per rank.
type parts struct {
	sends  [][]byte // the part of my source that the rank takes
	recvs  [][]byte // where its part goes; in a reduction, they all go to one place
	starts []int    // where in its source that part begins
	inputs [][]byte // what deliver takes from it next

	common  []byte // the one part that my source has, unless split
	split   bool   // each rank takes a different part of a source
	longest int    // bytes in the largest part between any two ranks
}

func newParts(n int) parts {
	return parts{sends: make([][]byte, n), recvs: make([][]byte, n), starts: make([]int, n), inputs: make([][]byte, n)}
}

// describe fills p for op. For an uneven all-to-all, x is the result of its count exchange.
func (p *parts) describe(op *hal.Op, me int, x *countExchange) {
	dst, src, width := op.Dst.Bytes(), op.Src.Bytes(), op.DType.Size()
	part := op.Count * width
	p.common, p.split, p.longest = src, false, part
	start := 0

	switch op.Kind {
	case hal.AllReduce, hal.AllGather, hal.AllGatherV:
		fill(p.sends, src)
	case hal.Reduce, hal.Gather:
		p.sends[op.Peer] = src
	case hal.Broadcast:
		if me == op.Peer {
			fill(p.sends, src)
		} else {
			p.common = nil
		}
	case hal.ReduceScatter, hal.Scatter, hal.AllToAll:
		p.split, start = true, me*part
		cutEvenly(p.sends, src, part)
	case hal.ReduceScatterV, hal.AllToAllV, hal.AllToAllVC:
		p.split, p.longest = true, cut(p.sends, src, op.SrcCounts, width)
		for _, count := range op.SrcCounts[:me] {
			start += count * width
		}
	}
	for r := range p.starts {
		p.starts[r] = start
	}

	switch op.Kind {
	case hal.AllReduce, hal.Reduce, hal.ReduceScatter, hal.ReduceScatterV:
		fill(p.recvs, dst)
	case hal.Broadcast, hal.Scatter:
		p.recvs[op.Peer] = dst
	case hal.AllGather, hal.Gather, hal.AllToAll:
		cutEvenly(p.recvs, dst, part)
	case hal.AllGatherV:
		p.longest = cut(p.recvs, dst, op.DstCounts, width)
	case hal.AllToAllV, hal.AllToAllVC:
		cut(p.recvs, dst, op.DstCounts, width)
		p.longest = int(x.poll.longest)
		for r := range p.starts {
			p.starts[r] = int(x.offered[r].start) * width
		}
	}
}

// forget drops the references to the caller's memory, and readies p for describe.
func (p *parts) forget() {
	for r := range p.sends {
		p.sends[r], p.recvs[r], p.inputs[r] = nil, nil, nil
	}
	p.common = nil
}

// deliver copies or reduces p.inputs, which are the ranks' parts from byte from on.
func (p *parts) deliver(op *hal.Op, from int) {
	stream := op.Dst.Size >= streamFrom
	if op.Kind.Reduces() {
		if n := len(p.inputs[0]); n > 0 {
			reduce(op, p.recvs[0][from:from+n], p.inputs, stream)
		}
		return
	}
	for r, input := range p.inputs {
		if len(input) > 0 {
			move(p.recvs[r][from:from+len(input)], input, stream)
		}
	}
}

// deliverFrom finishes bytes [from, from+n) of every part, given the whole source of each other rank.
func (p *parts) deliverFrom(op *hal.Op, me int, sources [][]byte, from, n int) {
	for r, recv := range p.recvs {
		switch {
		case from >= len(recv):
			p.inputs[r] = nil
		case r == me:
			p.inputs[r] = window(p.sends[me], from, n)
		default:
			p.inputs[r] = window(sources[r][p.starts[r]:][:len(recv)], from, n)
		}
	}
	p.deliver(op, from)
}

func reduce(op *hal.Op, dst []byte, inputs [][]byte, stream bool) {
	if stream && !same(op.Dst.Bytes(), op.Src.Bytes()) { // in place, the lines are in the cache already
		kernel.ReduceStream(op.DType, op.Reduce, dst, inputs, len(inputs))
	} else {
		kernel.Reduce(op.DType, op.Reduce, dst, inputs, len(inputs))
	}
}

func move(dst, src []byte, stream bool) {
	switch {
	case same(dst, src):
	case stream:
		kernel.Stream(dst, src)
	default:
		copy(dst, src)
	}
}

func same(a, b []byte) bool { return unsafe.SliceData(a) == unsafe.SliceData(b) }

// window returns as much of b[from:from+n] as there is.
func window(b []byte, from, n int) []byte {
	if from >= len(b) {
		return nil
	}
	return b[from:min(from+n, len(b))]
}

func fill(parts [][]byte, b []byte) {
	for r := range parts {
		parts[r] = b
	}
}

func cutEvenly(parts [][]byte, b []byte, size int) {
	for r := range parts {
		parts[r] = window(b, r*size, size)
	}
}

// cut divides b by counts, and returns the length of the longest part.
func cut(parts [][]byte, b []byte, counts []int, width int) (longest int) {
	for r, count := range counts {
		parts[r], b = b[:count*width], b[count*width:]
		longest = max(longest, count*width)
	}
	return longest
}

// grow returns *buffer with length n, replacing it if it is too small. Its contents are not kept.
func grow(buffer *[]byte, n int) []byte {
	if cap(*buffer) < n {
		*buffer = aligned(max(n, min(2*cap(*buffer), 1<<20)))
	}
	return (*buffer)[:n]
}

// aligned returns n bytes of Go memory that begin a cache line.
func aligned(n int) []byte {
	b := make([]byte, n+line)
	skip := int(-uintptr(unsafe.Pointer(&b[0])) % line)
	return b[skip : skip+n : skip+n]
}
