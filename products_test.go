package ccl_test

import (
	"bytes"
	"log/slog"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/launch/port"
)

// joinAs runs fn on a rank for each list of options.
func joinAs(t *testing.T, ranks [][]ccl.Option, fn func(*ccl.Comm, error)) {
	t.Helper()
	master, err := port.Reserve()
	require.NoError(t, err)
	defer master.Release()
	var all sync.WaitGroup
	for rank, opts := range ranks {
		all.Go(func() {
			c, err := ccl.Join(t.Context(), master.Addr(), rank, len(ranks), append(opts, ccl.WithBackend("fake"), ccl.WithToken("test"))...)
			if fn(c, err); err == nil {
				assert.NoError(t, c.Close())
			}
		})
	}
	all.Wait()
}

func TestProductsOfOneBackendShareAJob(t *testing.T) {
	var log bytes.Buffer
	a2, metax := ccl.WithProduct("atlas-a2"), ccl.WithProduct("metax")
	joinAs(t, [][]ccl.Option{{metax, ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))}, {a2}, {metax}, {a2}, {}}, func(c *ccl.Comm, err error) {
		if !assert.NoError(t, err) {
			return
		}
		ctx, x, wide := t.Context(), []float32{float32(c.Rank())}, ccl.Slice([]float64{1})
		assert.NoError(t, c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum))
		assert.Equal(t, []float32{10}, x)
		assert.ErrorContains(t, c.AllReduce(ctx, wide, wide, ccl.Sum), "for the fake/atlas-a2 ranks")
		_, err = c.Enqueue(ctx, 0, new(ccl.Batch))
		assert.ErrorIs(t, err, ccl.ErrUnsupported)

		part, err := c.Split(ctx, c.Rank()%2, 0)
		if assert.NoError(t, err) {
			assert.Equal(t, c.Rank()%2 == 1, part.AllReduce(ctx, wide, wide, ccl.Sum) != nil)
			assert.NoError(t, part.Close())
		}
	})
	assert.Contains(t, log.String(), "fake/metax: ranks [0 2]; fake/atlas-a2: ranks [1 3]; fake: rank 4")
}

func TestReleasesOfOneProductDoNotShareAJob(t *testing.T) {
	a2 := ccl.WithProduct("atlas-a2")
	joinAs(t, [][]ccl.Option{{a2, ccl.WithRelease("8.1")}, {a2, ccl.WithRelease("9.2")}}, func(_ *ccl.Comm, err error) {
		assert.ErrorIs(t, err, ccl.ErrMismatch)
	})
}
