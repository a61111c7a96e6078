package accel

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/ccl/ccl/hal"
)

// The first byte of what ranks exchange.
const (
	cannot = iota // the text of an error follows
	ready
)

// Gather gives every rank's value, which has a fixed size. If any rank passes a failure, it fails on all of them, so
// that none is left in an init that cannot be cancelled.
func Gather[T any](ctx context.Context, g hal.Group, mine T, failure error) ([]T, error) {
	message, err := binary.Append(nil, binary.LittleEndian, mine)
	all, err := exchange(ctx, g, message, cmp.Or(failure, err))
	values := make([]T, len(all))
	for rank, theirs := range all {
		if n, _ := binary.Decode(theirs, binary.LittleEndian, &values[rank]); n == 0 || n != len(theirs) {
			return nil, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank},
				Text: fmt.Sprintf("rank %d is opening another backend, or has another version of ccl", rank)}
		}
	}
	return values, err
}

func exchange(ctx context.Context, g hal.Group, mine []byte, failure error) ([][]byte, error) {
	mine = append([]byte{ready}, mine...)
	if failure != nil {
		mine = fmt.Appendf([]byte{cannot}, "%.1000s", failure)
	}
	all, err := g.Exchange(ctx, mine)
	if err = cmp.Or(failure, err); err != nil {
		return nil, err
	}
	messages := make([][]byte, len(all))
	for rank, theirs := range all {
		messages[rank] = theirs[min(1, len(theirs)):]
		if len(theirs) > 0 && theirs[0] == cannot {
			return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{rank}, Text: fmt.Sprintf("rank %d cannot join: %s", rank, messages[rank])}
		}
	}
	return messages, nil
}

// ShareID gives every rank the id of size bytes that newID makes on rank 0, or its error. An id holds a socket until
// an init has used it, so call this last, when all ranks are known to be ready.
func ShareID(ctx context.Context, g hal.Group, size int, newID func() ([]byte, error)) ([]byte, error) {
	var mine []byte
	var err error
	if g.Rank() == 0 {
		mine, err = newID()
	}
	all, err := exchange(ctx, g, mine, err)
	if err != nil {
		return nil, err
	}
	if len(all[0]) != size {
		return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{0}, Text: fmt.Sprintf("rank 0 sent an id of %d bytes, not %d", len(all[0]), size)}
	}
	return all[0], nil
}
