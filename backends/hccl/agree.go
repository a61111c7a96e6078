//go:build hccl && cgo

package hccl

import (
	"context"
	"fmt"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/accel"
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
	all, err := accel.Gather(ctx, g, mine, failure)
	for rank, theirs := range all {
		var differs string
		switch {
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
