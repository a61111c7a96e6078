package ccl_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// stayAway keeps a rank out of every call until the communicator breaks.
func stayAway(c *ccl.Comm) error {
	<-c.Broken()
	return c.Err()
}

func TestTheEarliestLimitEndsACall(t *testing.T) {
	for text, tt := range map[string]struct{ timeout, limit, deadline time.Duration }{
		"GOCCL_TIMEOUT (2s) passed": {2 * time.Second, -1, time.Hour},
		"the 50ms from LimitCalls":  {time.Hour, 50 * time.Millisecond, time.Hour},
		"had not entered":           {time.Hour, time.Hour, 50 * time.Millisecond},
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
				if c.Rank() == 1 {
					return stayAway(c)
				}
				ctx, cancel := context.WithTimeout(ctx, tt.deadline)
				defer cancel()
				if tt.limit >= 0 {
					ctx = ccl.LimitCalls(ctx, tt.limit)
				}
				return c.Barrier(ctx)
			}, ccl.WithTimeout(tt.timeout))
			assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
			assert.ErrorContains(t, errs[0], text)
			assert.Equal(t, []int{1}, peersOf(t, errs[0]))
			assert.ErrorIs(t, errs[1], ccl.ErrPeer)
		})
	}
}

func TestLimitCallsOutlastsTheTimeout(t *testing.T) {
	t.Parallel()
	require.NoError(t, ccl.Run(ccl.LimitCalls(t.Context(), 0), 2, func(ctx context.Context, c *ccl.Comm) error {
		time.Sleep(time.Duration(c.Rank()) * 200 * time.Millisecond)
		return c.Barrier(ccl.LabelCalls(ctx, "a label keeps the limit"))
	}, ccl.WithTimeout(time.Millisecond), quiet))
}

func TestRanksCompareLabels(t *testing.T) {
	calls := map[string]rankFunc{
		"AllReduce": func(ctx context.Context, c *ccl.Comm) error { return c.AllReduce(ctx, floats(4), floats(4), ccl.Sum) },
		"AllToAllV": func(ctx context.Context, c *ccl.Comm) error {
			return c.AllToAllV(ctx, floats(2), floats(2), []int{1, 1}, []int{1, 1})
		},
		"message": func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 0 {
				return c.Send(ctx, floats(4), 1)
			}
			return c.Recv(ctx, floats(4), 0)
		},
	}
	onEach(t, append(paths, asProduct), func(t *testing.T, p path) {
		for name, call := range calls {
			for _, err := range p.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
				ctx = ccl.LabelCalls(ctx, "request")
				assert.NoError(t, call(ctx, c))
				return call(ccl.LabelCalls(ctx, []string{"a", "b"}[c.Rank()]), c)
			}) {
				assert.ErrorIs(t, err, ccl.ErrMismatch, name)
				assert.ErrorContains(t, err, `labelled "request/`, name)
			}
		}
	})
}
