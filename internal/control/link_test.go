package control

import (
	"net"
	"testing"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/test/conntest"
)

func TestAResetIsNotTakenForAKilledProcess(t *testing.T) {
	g := joinAt(t, hold(t), configs(2))[0]
	pipe, _ := net.Pipe()
	g.mu.Lock()
	g.attach(1, conntest.ResetInWrite(pipe)).sendFrame([]byte{0})
	g.mu.Unlock()
	_, err := g.Exchange(within(t, testTimeout), nil)
	requireBlames(t, err, hal.ErrPeer, []int{1}, "was reset")
}
