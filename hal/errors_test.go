package hal_test

import (
	"context"
	"io"
	"net"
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

		reset := &net.OpError{Op: "read", Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 7}, Err: io.ErrUnexpectedEOF}
		assert.Regexp(t, "connection to rank 3 at 192.0.2.1:7 broke .*firewall", hal.Lost(t.Context(), 3, reset))

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(900*time.Millisecond, cancel)
		assert.Equal(t, context.Canceled, hal.Lost(ctx, 3, io.EOF))
	})
}
