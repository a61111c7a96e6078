package verify

import (
	"context"
	"errors"

	"github.com/ccl/ccl"
)

// CanEnqueue reports whether c takes Enqueue at all, which a communicator of several backends or products does not.
func CanEnqueue(ctx context.Context, c *ccl.Comm) (bool, error) {
	w, err := c.Enqueue(ctx, 0, new(ccl.Batch))
	if errors.Is(err, ccl.ErrUnsupported) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, w.Wait()
}
