package call

import (
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
)

// List is a checked batch. It keeps its memory from one Build to the next.
type List struct {
	Ops      []hal.Op // the sends and receives, and then the collectives
	Messages int      // how many sends and receives

	counts []int
	spans  []span
}

// Build checks requests and fills the list, which is empty, with them. An error wraps hal.ErrInvalid.
func (l *List) Build(requests []Request, at *Rank) error {
	if len(requests) == 1 && cap(l.Ops) > 0 && l.plainAllReduce(&requests[0]) {
		return nil
	}
	l.Ops, l.counts = slices.Grow(l.Ops, len(requests))[:len(requests)], l.counts[:0]
	l.Messages = len(requests) - Collectives(requests)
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

// plainAllReduce takes the commonest request by a short way: an all-reduce of Go slices with nothing wrong.
func (l *List) plainAllReduce(r *Request) bool {
	dst, src := &r.Dst, &r.Src
	size := src.Len * src.DType.Size()
	distance := max(uintptr(dst.Ptr), uintptr(src.Ptr)) - min(uintptr(dst.Ptr), uintptr(src.Ptr))
	if r.Kind != hal.AllReduce || r.Reduce < hal.Sum || r.Reduce > hal.Avg || dst.Ptr == nil || src.Ptr == nil ||
		dst.Len != src.Len || dst.DType != src.DType || distance != 0 && distance < uintptr(size) {
		return false
	}
	l.Ops, l.Messages = l.Ops[:1], 0
	op := &l.Ops[0]
	op.Kind, op.DType, op.Reduce, op.Count = hal.AllReduce, src.DType, r.Reduce, src.Len
	op.Dst.Ptr, op.Dst.Size, op.Src.Ptr, op.Src.Size = dst.Ptr, size, src.Ptr, size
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
