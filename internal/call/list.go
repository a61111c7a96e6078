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

// Build checks requests and replaces the list with them. An error wraps hal.ErrInvalid.
func (l *List) Build(requests []Request, at *Rank) error {
	l.Forget()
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

// Forget empties the list, dropping its references to the caller's memory.
func (l *List) Forget() {
	clear(l.Ops)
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
