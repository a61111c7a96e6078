package engine

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/transport"
)

// slowWriter sends much less at a time than it receives.
type slowWriter struct{ transport.Conn }

func (s slowWriter) Write(queue [][]byte) (int, error) {
	return s.Conn.Write([][]byte{window(queue[0], 0, 9001)})
}

func TestAPairOverwritesNothingThatItHasYetToSend(t *testing.T) {
	dial := func(from *transport.Endpoint, peer int) transport.Conn {
		if peer == 0 {
			return transport.TCP(from, peer)
		}
		return slowWriter{transport.TCP(from, peer)}
	}
	onRanks(t, 2, Config{TCPOnly: true, Dial: dial}, func(ctx context.Context, e *Engine) {
		for _, size := range []int{1, pairPiece + 1, schedule.SlabBytes + pairPiece + 3} {
			data, want := make([]byte, size), make([]byte, size)
			for i := range data {
				data[i], want[i] = byte(i%251+e.rank), byte(2*(i%251)+1)
			}
			both := hal.HostMem(data)
			assert.NoError(t, submit(ctx, e, hal.Op{Kind: hal.AllReduce, DType: hal.Uint8, Reduce: hal.Sum, Count: size, Dst: both, Src: both}))
			assert.True(t, bytes.Equal(want, data), "%d bytes on rank %d", size, e.rank)
		}
	})
}
