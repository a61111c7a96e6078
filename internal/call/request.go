package call

import (
	"fmt"
	"math"

	"github.com/ccl/ccl/hal"
)

// Request is one operation as the caller gave it. Broadcast and Recv have their buffer in Dst, and Send in Src.
type Request struct {
	Kind                 hal.Kind
	Reduce               hal.ReduceOp
	Peer                 int
	Dst, Src             Buffer
	DstCounts, SrcCounts []int
	Matrix               [][]int
}

// Rank is who makes a request.
type Rank struct {
	Rank, Size int
	Memory     Memory
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", hal.ErrInvalid, fmt.Sprintf(format, args...))
}

var none Buffer

// check fills op from r. Its counts are copied to l.
func (l *List) check(op *hal.Op, r *Request, at *Rank) error {
	if r.Kind.Reduces() && (r.Reduce < hal.Sum || r.Reduce > hal.Avg) {
		return invalid("%v is not Sum, Prod, Max, Min or Avg", r.Reduce)
	}
	if r.Peer < 0 || r.Peer >= at.Size {
		role := "root"
		if r.Kind.PointToPoint() {
			role = "peer"
		}
		return invalid("%s %d is not a rank from 0 to %d", role, r.Peer, at.Size-1)
	}
	dst, src, root := &r.Dst, &r.Src, r.Peer == at.Rank
	switch {
	case root:
	case r.Kind == hal.Reduce || r.Kind == hal.Gather:
		dst = &none
	case r.Kind == hal.Scatter:
		src = &none
	}
	var err error
	op.Kind, op.Reduce, op.Peer = r.Kind, r.Reduce, r.Peer
	if op.Dst, op.Src, op.DType, err = Pair(dst, src, at.Memory); err != nil {
		return err
	}

	// The lengths that the buffers must have, and where in the larger one the smaller lies when in place.
	wantDst, wantSrc, part, n := dst.Len, src.Len, -1, at.Size
	switch r.Kind {
	case hal.AllReduce:
		op.Count, wantDst, part = src.Len, src.Len, 0
	case hal.Reduce:
		if op.Count = src.Len; root {
			wantDst, part = src.Len, 0
		}
	case hal.Broadcast:
		op.Count, op.Src = dst.Len, op.Dst
		return nil
	case hal.AllGather, hal.Gather:
		if op.Count = src.Len; root || r.Kind == hal.AllGather {
			wantDst, part = times(n, src.Len), at.Rank*src.Len
		}
	case hal.ReduceScatter, hal.Scatter:
		if op.Count = dst.Len; root || r.Kind == hal.ReduceScatter {
			wantSrc, part = times(n, dst.Len), at.Rank*dst.Len
		}
	case hal.AllToAll:
		if src.Len%n != 0 {
			return invalid("src has %d elements, which %d ranks cannot share evenly", src.Len, n)
		}
		op.Count, wantDst = src.Len/n, src.Len
	case hal.Send, hal.Recv:
		op.Count = dst.Len + src.Len
	case hal.AllGatherV, hal.ReduceScatterV, hal.AllToAllV, hal.AllToAllVC:
		if wantDst, wantSrc, part, err = l.checkCounts(op, r, at); err != nil {
			return err
		}
	}
	if dst.Len != wantDst {
		return invalid("dst has %d elements, but needs %d (src has %d; %d ranks)", dst.Len, wantDst, src.Len, n)
	}
	if src.Len != wantSrc {
		return invalid("src has %d elements, but needs %d (dst has %d; %d ranks)", src.Len, wantSrc, dst.Len, n)
	}
	if Overlap(op.Dst, op.Src) && !beginsAt(op, part*op.DType.Size()) {
		return invalid("dst overlaps src, and not as the in-place form of %s does", Name(op.Kind))
	}
	return nil
}

// times multiplies, giving a length that nothing has if that overflows.
func times(n, count int) int {
	if count > math.MaxInt/n {
		return math.MaxInt
	}
	return n * count
}

func (l *List) checkCounts(op *hal.Op, r *Request, at *Rank) (wantDst, wantSrc, part int, err error) {
	n, me := at.Size, at.Rank
	switch r.Kind {
	case hal.AllGatherV:
		if op.DstCounts, op.Count, err = l.keep("counts", r.DstCounts, n); err != nil {
			return 0, 0, 0, err
		}
		return op.Count, op.DstCounts[me], sum(op.DstCounts[:me]), nil
	case hal.ReduceScatterV:
		if op.SrcCounts, op.Count, err = l.keep("counts", r.SrcCounts, n); err != nil {
			return 0, 0, 0, err
		}
		return op.SrcCounts[me], op.Count, sum(op.SrcCounts[:me]), nil
	case hal.AllToAllV:
		if op.DstCounts, wantDst, err = l.keep("dstCounts", r.DstCounts, n); err != nil {
			return 0, 0, 0, err
		}
		if op.SrcCounts, wantSrc, err = l.keep("srcCounts", r.SrcCounts, n); err != nil {
			return 0, 0, 0, err
		}
		if op.DstCounts[me] != op.SrcCounts[me] {
			err = invalid("srcCounts[%d] sends %d elements to this rank itself, but dstCounts[%d] expects %d",
				me, op.SrcCounts[me], me, op.DstCounts[me])
		}
		return wantDst, wantSrc, -1, err
	}

	if len(r.Matrix) != n {
		return 0, 0, 0, invalid("counts has %d rows, but there are %d ranks", len(r.Matrix), n)
	}
	start := len(l.counts)
	for from, row := range r.Matrix {
		_, total, err := l.keep("a row of counts", row, n)
		if op.Count += total; err != nil {
			return 0, 0, 0, fmt.Errorf("%w (row %d)", err, from)
		} else if op.Count < 0 {
			return 0, 0, 0, invalid("the sum of counts overflows")
		}
	}
	for _, row := range r.Matrix {
		l.counts = append(l.counts, row[me])
	}
	op.Matrix, op.DstCounts = l.counts[start:start+n*n], l.counts[start+n*n:]
	op.SrcCounts = op.Matrix[me*n : (me+1)*n]
	return sum(op.DstCounts), sum(op.SrcCounts), -1, nil
}

// keep checks a list of counts, and returns a copy and its sum.
func (l *List) keep(name string, counts []int, n int) (kept []int, total int, err error) {
	if len(counts) != n {
		return nil, 0, invalid("%s has %d entries, but there are %d ranks", name, len(counts), n)
	}
	for i, count := range counts {
		if count < 0 {
			return nil, 0, invalid("%s has the negative entry %d for rank %d", name, count, i)
		}
		if total += count; total < 0 {
			return nil, 0, invalid("the sum of %s overflows", name)
		}
	}
	l.counts = append(l.counts, counts...)
	return l.counts[len(l.counts)-n:], total, nil
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
