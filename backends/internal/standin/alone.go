//go:build cgo && linux

package standin

import (
	"context"

	"github.com/ccl/ccl/hal"
)

// Alone is a group of one rank, for opening a backend without package ccl.
type Alone struct{ hal.Group }

// Rank implements hal.Group.
func (Alone) Rank() int { return 0 }

// Size implements hal.Group.
func (Alone) Size() int { return 1 }

// Exchange implements hal.Group.
func (Alone) Exchange(_ context.Context, mine []byte) ([][]byte, error) { return [][]byte{mine}, nil }
