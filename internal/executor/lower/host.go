package lower

import (
	"encoding/binary"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/kernel"
)

// hostMemory is what the host computes on. No part outgrows a slab, except for a list of counts.
type hostMemory struct {
	out, in, part scratch.Host
	srcs          [][]byte
}

// read returns the contents of m: m itself if the host can address it, and otherwise a copy.
func (r *Runner) read(m hal.Mem) []byte {
	b := r.room(m)
	r.transfer(hal.HostMem(b), m)
	return b
}

// room returns where to compute the contents of m, before they are transferred there.
func (r *Runner) room(m hal.Mem) []byte {
	if m.Ptr != nil {
		return m.Bytes()
	}
	return r.host.part.Take(m.Size)
}

// divide turns a sum into an average, in place.
func (r *Runner) divide(t hal.DType, sum []byte) {
	r.host.srcs = append(r.host.srcs[:0], sum)
	kernel.Reduce(t, hal.Avg, sum, r.host.srcs, r.size)
	r.host.srcs[0] = nil
}

// average lets the library sum, and divides on the host.
func (r *Runner) average(op hal.Op) {
	if p := call.PartialOf(op.DType, op.Reduce); p.Widening > 1 {
		r.averageWidened(op, p)
		return
	}
	op.Reduce = hal.Sum
	r.run(op)
	r.drain()
	for at := 0; at < op.Dst.Size && r.err == nil; at += r.limits.slab {
		dst := call.Clip(op.Dst, at, at+r.limits.slab)
		sum := r.read(dst)
		r.divide(op.DType, sum)
		r.transfer(dst, hal.HostMem(sum))
	}
}

// averageWidened sums in the form p, so that the sum neither overflows nor is rounded on the way.
func (r *Runner) averageWidened(op hal.Op, p call.Partial) {
	r.drain()
	size, lane, parts := op.DType.Size(), p.Type.Size(), len(r.runsOf(&op))
	longest, step := call.LongestPart(&op)*size, max(1, share(r.limits.slab, parts)/p.Size())*size
	counts := r.list(parts)
	for at := 0; at < longest && r.err == nil; at += step {
		wide, total := r.host.out.Take(parts*min(step, longest-at)*p.Widening), 0
		for i, part := range r.runsOf(&op) {
			src := call.Clip(part.Src, at, at+step)
			if counts[i] = src.Size / size * p.Lanes; counts[i] > 0 {
				kernel.ToPartial(op.DType, wide[lane*total:lane*(total+counts[i])], r.read(src))
			}
			total += counts[i]
		}
		dst := call.Clip(op.Dst, at, at+step)
		sum := r.host.in.Take(dst.Size * p.Widening)
		sub := op
		sub.DType, sub.Reduce, sub.Count = p.Type, p.Op, counts[0]
		sub.Dst, sub.Src = hal.HostMem(sum), hal.HostMem(wide[:lane*total])
		if op.Kind == hal.ReduceScatterV {
			sub.Count, sub.SrcCounts = total, counts
		}
		r.run(sub)
		if r.drain(); r.err == nil && dst.Size > 0 {
			mean := r.room(dst)
			kernel.FromPartial(op.DType, op.Reduce, mean, sum, r.size)
			r.transfer(dst, hal.HostMem(mean))
		}
	}
}

// reduceOnHost has the library bring each rank everyone's input for one share of a slab, which it folds in rank order.
func (r *Runner) reduceOnHost(op hal.Op) {
	r.drain()
	if contiguous(op.Kind) {
		r.reduceWholeOnHost(op)
		return
	}
	longest, step := call.LongestPart(&op)*op.DType.Size(), share(r.limits.slab, r.size)
	for at := 0; at < longest && r.err == nil; at += step {
		width := min(step, longest-at)
		out := hal.HostMem(r.host.out.Take(r.size * width))
		for to, part := range r.partsOf(&op) {
			src := call.Clip(part.Src, at, at+width)
			r.transfer(out.Slice(to*width, to*width+src.Size), src)
		}
		dst := call.Clip(op.Dst, at, at+width)
		r.transfer(dst, call.Clip(r.fold(&op, out), 0, dst.Size))
	}
}

func (r *Runner) reduceWholeOnHost(op hal.Op) {
	step := r.size * share(r.limits.slab, r.size)
	for at := 0; at < op.Src.Size && r.err == nil; at += step {
		src, dst := call.Clip(op.Src, at, at+step), call.Clip(op.Dst, at, at+step)
		count := (src.Size/op.DType.Size() + r.size - 1) / r.size
		all := hal.HostMem(r.host.out.Take(r.size * count * op.DType.Size()))
		r.transfer(all.Slice(0, src.Size), src)
		sub := hal.Op{Kind: hal.AllGather, DType: op.DType, Seq: op.Seq, Count: count, Dst: all, Src: r.fold(&op, all)}
		if op.Kind == hal.Reduce {
			if sub.Kind, sub.Peer = hal.Gather, op.Peer; op.Peer != r.rank {
				sub.Dst = hal.Mem{}
			}
		}
		r.run(sub)
		r.drain()
		r.transfer(dst, all.Slice(0, dst.Size))
	}
}

// fold gives each rank its share of out, and returns the reduction of the shares that this rank was given.
func (r *Runner) fold(op *hal.Op, out hal.Mem) hal.Mem {
	width := out.Size / r.size
	in, result := r.host.in.Take(out.Size), r.host.part.Take(width)
	r.run(hal.Op{Kind: hal.AllToAll, DType: op.DType, Seq: op.Seq, Count: width / op.DType.Size(), Dst: hal.HostMem(in), Src: out})
	if r.drain(); r.err == nil {
		r.host.srcs = r.host.srcs[:0]
		for from := range r.size {
			r.host.srcs = append(r.host.srcs, in[from*width:(from+1)*width])
		}
		kernel.Reduce(op.DType, op.Reduce, result, r.host.srcs, r.size)
	}
	return hal.HostMem(result)
}

// shareCounts returns the counts of all ranks of an AllToAllV, laid out as Op.Matrix.
func (r *Runner) shareCounts(op hal.Op) []int {
	n := r.size
	mine, all := r.host.out.Take(8*n), r.host.in.Take(8*n*n)
	for to, count := range op.SrcCounts {
		binary.LittleEndian.PutUint64(mine[8*to:], uint64(count))
	}
	r.run(hal.Op{Kind: hal.AllGather, DType: hal.Int64, Seq: op.Seq, Count: n, Dst: hal.HostMem(all), Src: hal.HostMem(mine)})
	if r.drain(); r.err != nil {
		return nil
	}
	matrix := r.list(n * n)
	for i := range matrix {
		matrix[i] = int(binary.LittleEndian.Uint64(all[8*i:]))
	}
	for from, want := range op.DstCounts {
		if got, size := matrix[from*n+r.rank], op.DType.Size(); got != want {
			r.fail(mismatch(from, "rank %d sends %d bytes in alltoallv, but rank %d expects %d", from, got*size, r.rank, want*size))
		}
	}
	return matrix
}
