package hal_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
)

func TestLostBlamesThePeerOnlyIfNoCauseIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{3}, Text: "lost rank 3: EOF"}, hal.Lost(t.Context(), 3, io.EOF))
		assert.Equal(t, io.EOF, hal.Lost(t.Context(), -1, io.EOF))

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(900*time.Millisecond, cancel)
		assert.Equal(t, context.Canceled, hal.Lost(ctx, 3, io.EOF))
	})
}
