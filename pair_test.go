package ccl_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

func TestPairIsInNoOrderWithItsParent(t *testing.T) {
	require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 0 {
			return c.Barrier(ctx)
		}
		pair, err := c.Pair(ctx, 3-c.Rank(), 7)
		if err != nil {
			return err
		}
		defer pair.Close()
		assert.Equal(t, c.Rank(), pair.WorldRank(pair.Rank()))
		_, err = c.Pair(ctx, 3-c.Rank(), 7)
		assert.ErrorIs(t, err, ccl.ErrInvalid)

		x := []int32{int32(c.Rank())}
		if c.Rank() == 1 {
			var b ccl.Batch
			b.Send(ccl.Slice(x), 1)
			sent := pair.Start(ctx, &b)
			return errors.Join(c.Barrier(ctx), sent.Wait())
		}
		err = errors.Join(c.Barrier(ctx), pair.Recv(ctx, ccl.Slice(x), 0))
		assert.Equal(t, []int32{1}, x)
		return err
	}))
}

func TestPairRefusesBadArguments(t *testing.T) {
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		for _, bad := range [][2]int{{-1, 0}, {2, 0}, {c.Rank(), 0}, {1 - c.Rank(), -1}} {
			_, err := c.Pair(ctx, bad[0], bad[1])
			assert.ErrorIs(t, err, ccl.ErrInvalid)
		}
		return c.Barrier(ctx)
	}))
}

func TestPairEndsWithoutItsPeer(t *testing.T) {
	for name, test := range map[string]struct {
		instead func(*ccl.Comm)
		limit   time.Duration
		want    error
	}{
		"closed":  {func(c *ccl.Comm) { c.Close() }, 0, ccl.ErrPeer},
		"aborted": {func(c *ccl.Comm) { c.Abort(errors.New("no")) }, 0, ccl.ErrPeer},
		"late":    {func(*ccl.Comm) {}, 50 * time.Millisecond, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			for caller := range 2 {
				ended := make(chan struct{})
				require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
					if c.Rank() != caller {
						test.instead(c)
						<-ended
						return nil
					}
					defer close(ended)
					_, err := c.Pair(ccl.LimitCalls(ctx, test.limit), 1-caller, 0)
					assert.ErrorIs(t, err, test.want)
					return nil
				}))
			}
		})
	}
}
