package accel

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ccl/ccl/hal"
)

// The first byte of what ranks exchange.
const (
	cannot = iota // the text of an error follows
	ready
)

// Exchange gives every rank's message. If any rank passes a failure, it fails on all of them, so that none is left in
// an init that cannot be cancelled.
func Exchange(ctx context.Context, g hal.Group, mine []byte, failure error) ([][]byte, error) {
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
		if len(theirs) == 0 || theirs[0] != ready {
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
	all, err := Exchange(ctx, g, mine, err)
	if err != nil {
		return nil, err
	}
	if len(all[0]) != size {
		return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{0}, Text: fmt.Sprintf("rank 0 sent an id of %d bytes, not %d", len(all[0]), size)}
	}
	return all[0], nil
}
