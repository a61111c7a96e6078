package call

import (
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
)

// MaxMessages is the most sends and receives in one batch. A peer keeps the announcement of each until it is matched.
const MaxMessages = 1 << 20

// List is a checked batch. It keeps its memory from one Build to the next.
type List struct {
	Ops      []hal.Op // the sends and receives, and then the collectives
	Messages int      // how many sends and receives

	counts []int
	spans  []span
}

// Build checks requests and fills the list, which is empty, with them. An error wraps hal.ErrInvalid.
func (l *List) Build(requests []Request, at *Rank) error {
	if len(requests) == 1 && cap(l.Ops) > 0 && l.plain(&requests[0], at) || l.plainMessages(requests, at) {
		return nil
	}
	if l.Messages = len(requests) - Collectives(requests); l.Messages > MaxMessages {
		return invalid("the batch has %d sends and receives, and the limit is %d", l.Messages, MaxMessages)
	}
	// The spare entry keeps another goroutine rank's list off these cache lines.
	l.Ops, l.counts = slices.Grow(l.Ops, len(requests)+1)[:len(requests)], l.counts[:0]
	message, collective := 0, l.Messages
	for i := range requests {
		next := &collective
		if requests[i].Kind.PointToPoint() {
			next = &message
		}
		if err := l.check(&l.Ops[*next], &requests[i], at); err != nil {
			if len(requests) > 1 {
				return fmt.Errorf("%w (in operation %d of the batch, %s)", err, i, Name(requests[i].Kind))
			}
			return err
		}
		*next++
	}
	if l.Messages > 0 {
		if err := checkSelf(l.Ops[:l.Messages], at.Rank); err != nil {
			return err
		}
	}
	if len(requests) > 1 {
		return l.checkOverlaps(at.Rank)
	}
	return nil
}

// plain takes the commonest requests by a short way: those without counts that have nothing wrong, and whose
// buffers are apart, or the same for an all-reduce. For all others it returns false.
func (l *List) plain(r *Request, at *Rank) bool {
	dst, src := &r.Dst, &r.Src
	count, fits := src.Len, dst.Len == src.Len
	switch r.Kind {
	case hal.AllReduce:
	case hal.AllGather:
		fits = dst.Len/at.Size == count && dst.Len%at.Size == 0
	case hal.ReduceScatter:
		count, fits = dst.Len, src.Len/at.Size == dst.Len && src.Len%at.Size == 0
	case hal.AllToAll:
		count, fits = src.Len/at.Size, fits && src.Len%at.Size == 0
	case hal.Broadcast:
		src, count, fits = dst, dst.Len, r.Peer >= 0 && r.Peer < at.Size
	default:
		return false
	}
	if !fits || count == 0 || dst.DType != src.DType || (dst.Addr == 0) != (src.Addr == 0) ||
		r.Kind.Reduces() && (r.Reduce < hal.Sum || r.Reduce > hal.Avg) {
		return false
	}
	width := src.DType.Size()
	dstPtr, dstAt, dstSize := dst.Ptr, uintptr(dst.Ptr)|dst.Addr, dst.Len*width
	srcPtr, srcAt, srcSize := src.Ptr, uintptr(src.Ptr)|src.Addr, src.Len*width
	if dstAt < srcAt+uintptr(srcSize) && srcAt < dstAt+uintptr(dstSize) &&
		(dstAt != srcAt || r.Kind != hal.AllReduce && r.Kind != hal.Broadcast) {
		return false
	}
	if dst.Addr != 0 {
		var dstErr, srcErr error
		dstPtr, dstErr = at.Memory.Resolve(dstAt, dstSize)
		srcPtr, srcErr = at.Memory.Resolve(srcAt, srcSize)
		if dstErr != nil || srcErr != nil {
			return false
		}
	}
	l.Ops, l.Messages = l.Ops[:1], 0
	op := &l.Ops[0]
	op.Kind, op.DType, op.Reduce, op.Peer, op.Count = r.Kind, src.DType, r.Reduce, r.Peer, count
	op.Dst.Ptr, op.Dst.Addr, op.Dst.Size = dstPtr, dst.Addr, dstSize
	op.Src.Ptr, op.Src.Addr, op.Src.Size = srcPtr, src.Addr, srcSize
	return true
}

// plainMessages is plain for one or two messages of Go slices with other ranks.
func (l *List) plainMessages(requests []Request, at *Rank) bool {
	if len(requests) == 0 || len(requests) > min(2, cap(l.Ops)) {
		return false
	}
	ops := l.Ops[:len(requests)]
	var start, end [2]uintptr
	for i := range requests {
		r, op := &requests[i], &ops[i]
		b, m := &r.Src, &op.Src
		if r.Kind == hal.Recv {
			b, m = &r.Dst, &op.Dst
		}
		size := b.Len * b.DType.Size()
		start[i], end[i] = uintptr(b.Ptr), uintptr(b.Ptr)+uintptr(size)
		if !r.Kind.PointToPoint() || b.Ptr == nil || size == 0 || r.Peer < 0 || r.Peer >= at.Size || r.Peer == at.Rank ||
			start[0] < end[1] && start[1] < end[0] {
			clear(ops)
			return false
		}
		op.Kind, op.DType, op.Peer, op.Count, m.Ptr, m.Size = r.Kind, b.DType, r.Peer, b.Len, b.Ptr, size
	}
	l.Ops, l.Messages = ops, len(ops)
	return true
}

// Forget empties the list, dropping its references to the caller's memory.
func (l *List) Forget() {
	if len(l.Ops) == 1 {
		l.Ops[0] = hal.Op{} // spares clear's two calls
	} else {
		clear(l.Ops)
	}
	l.Ops = l.Ops[:0]
}

// Collectives counts the requests in which every rank takes part.
func Collectives(requests []Request) (n int) {
	for i := range requests {
		if !requests[i].Kind.PointToPoint() {
			n++
		}
	}
	return n
}

// Messages returns how many sends and receives a batch begins with.
func Messages(ops []hal.Op) (n int) {
	for n < len(ops) && ops[n].Kind.PointToPoint() {
		n++
	}
	return n
}

// checkSelf pairs the rank's messages to itself. One without its counterpart could never finish.
func checkSelf(ops []hal.Op, rank int) error {
	next := func(from int, kind hal.Kind) int {
		for from < len(ops) && (ops[from].Kind != kind || ops[from].Peer != rank) {
			from++
		}
		return from
	}
	send, recv := next(0, hal.Send), next(0, hal.Recv)
	for ; send < len(ops) && recv < len(ops); send, recv = next(send+1, hal.Send), next(recv+1, hal.Recv) {
		if s, r := &ops[send], &ops[recv]; s.Count != r.Count || s.DType != r.DType && s.DType != 0 && r.DType != 0 {
			return invalid("this rank's %s does not match its %s", Describe(s), Describe(r))
		}
	}
	if send < len(ops) || recv < len(ops) {
		return invalid("a message to this rank itself needs its Send and its Recv in one Batch")
	}
	return nil
}

// OnDevice returns an error unless every buffer is device memory.
func (l *List) OnDevice() error {
	for i := range l.Ops {
		if op := &l.Ops[i]; op.Dst.Size > 0 && op.Dst.Addr == 0 || op.Src.Size > 0 && op.Src.Addr == 0 {
			return invalid("Enqueue takes device buffers only, but %s has a Go slice", Describe(op))
		}
	}
	return nil
}

// Uses reports whether an operation has a buffer that overlaps m.
func (l *List) Uses(m hal.Mem) bool {
	for i := range l.Ops {
		if Overlap(l.Ops[i].Dst, m) || Overlap(l.Ops[i].Src, m) {
			return true
		}
	}
	return false
}
