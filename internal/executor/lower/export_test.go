package lower

import "testing"

// The limits under UseSmallLimits, in bytes. They differ so that cuts at two levels do not coincide.
const (
	SmallPiece  = 2048
	SmallWindow = 1000
	SmallSlab   = 3000
	SmallPinned = 768
)

// UseSmallLimits makes a few KiB take the paths of many MiB, until the end of t, which must not be parallel.
func UseSmallLimits(t *testing.T, maxCount int) {
	old := standard
	standard = limits{piece: SmallPiece, window: SmallWindow, slab: SmallSlab, pinned: SmallPinned, count: maxCount}
	t.Cleanup(func() { standard = old })
}
