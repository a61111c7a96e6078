package ccl_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

func TestThePlainFakeRefusesToEnqueueWhatVendorsDo(t *testing.T) {
	onEach(t, []path{goroutines, asProduct}, func(t *testing.T, p path) {
		require.NoError(t, p.run(2, func(ctx context.Context, c *ccl.Comm) error {
			enqueue := func(stream uintptr, count int, dtype ccl.DType, op ccl.ReduceOp) error {
				x, err := c.Alloc(4, dtype)
				if err != nil {
					return err
				}
				var b ccl.Batch
				b.AllReduce(x.Sub(0, count), x.Sub(0, count), op)
				work, err := c.Enqueue(ctx, stream, &b)
				if err == nil {
					assert.NoError(t, work.Wait())
				}
				return err
			}
			for _, dtype := range hal.DTypes() {
				if dtype.IsFloat() && dtype.Size() > 1 {
					assert.NoError(t, enqueue(0, 4, dtype, ccl.Avg), dtype)
				} else {
					assert.ErrorIs(t, enqueue(0, 4, dtype, ccl.Avg), ccl.ErrUnsupported, dtype)
				}
			}
			assert.NoError(t, enqueue(0, 0, ccl.Int32, ccl.Avg))
			assert.ErrorIs(t, enqueue(2, 4, ccl.Int32, ccl.Sum), ccl.ErrInvalid)
			return enqueue(1, 4, ccl.Int32, ccl.Sum)
		}))
	})
}
