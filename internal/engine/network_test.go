package engine

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
)

func TestALongAllToAllBetweenHostsDeliversEveryPart(t *testing.T) {
	onHosts(t, []string{"a", "b", "c", "d"}, Config{}, func(ctx context.Context, e *Engine) {
		var src, want []byte
		for r := range e.size {
			src = append(src, bytes.Repeat([]byte{byte(e.rank), byte(r)}, pairwiseFrom/2)...)
			want = append(want, bytes.Repeat([]byte{byte(r), byte(e.rank)}, pairwiseFrom/2)...)
		}
		got := make([]byte, len(want))
		assert.True(t, e.oneRankPerHost())
		assert.NoError(t, submit(ctx, e, hal.Op{Kind: hal.AllToAll, DType: hal.Uint8, Count: pairwiseFrom, Dst: hal.HostMem(got), Src: hal.HostMem(src)}))
		assert.True(t, bytes.Equal(want, got), "rank %d", e.rank)
	})
}
