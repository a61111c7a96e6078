//go:build hccl && cgo

package hccl

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/hal"
)

// offer is what a rank can and means to do in joining.
type offer struct {
	Options    cann.Options
	HasTable   bool
	TableInUse bool // its device already has a communicator from a rank table
	Divisible  bool
}

// agree returns what all ranks can do. They must have the same buffer size, and a rank table or none.
func agree(ctx context.Context, g hal.Group, mine offer, failure error) (offer, error) {
	message, _ := binary.Append(nil, binary.LittleEndian, mine) // its size is fixed
	all, err := exchange(ctx, g, message, failure)
	for rank, message := range all {
		var theirs offer
		var differs string
		switch _, err := binary.Decode(message, binary.LittleEndian, &theirs); {
		case err != nil:
			differs = "the version of ccl differs between"
		case theirs.HasTable != mine.HasTable:
			differs = "RANK_TABLE_FILE is set on only one of"
		case theirs.Options.BufferMiB != mine.Options.BufferMiB:
			differs = "GOCCL_BUFFER_SIZE differs between"
		}
		if differs != "" {
			return mine, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank},
				Text: fmt.Sprintf("%s ranks %d and %d", differs, g.Rank(), rank)}
		}
		mine.TableInUse = mine.TableInUse || theirs.TableInUse
		mine.Divisible = mine.Divisible && theirs.Divisible
	}
	return mine, err
}

// The first byte of what ranks exchange.
const (
	ready  = iota
	cannot // the text of an error follows
)

// exchange gives every rank's message. If any rank has failed, it fails on all of them, so that none is left in an
// init that cannot be cancelled.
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
		if len(theirs) == 0 || theirs[0] != ready {
			return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{rank},
				Text: fmt.Sprintf("rank %d cannot join HCCL: %s", rank, messages[rank])}
		}
	}
	return messages, nil
}
