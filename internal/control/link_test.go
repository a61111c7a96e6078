package control

import (
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/ccl/ccl/hal"
)

// resetInWrite has been reset. The kernel tells only one call, here a Write that is slow to return, and Read sees an end.
type resetInWrite struct {
	net.Conn
	writing, closed chan struct{}
}

func (r resetInWrite) Read([]byte) (int, error) { <-r.writing; return 0, io.EOF }
func (r resetInWrite) Close() error             { close(r.closed); return r.Conn.Close() }

func (r resetInWrite) Write([]byte) (int, error) {
	close(r.writing)
	<-r.closed
	return 0, syscall.ECONNRESET
}

func TestAResetIsNotTakenForAKilledProcess(t *testing.T) {
	g := joinAt(t, hold(t), configs(2))[0]
	pipe, _ := net.Pipe()
	g.mu.Lock()
	g.attach(1, resetInWrite{pipe, make(chan struct{}), make(chan struct{})}).sendFrame([]byte{0})
	g.mu.Unlock()
	_, err := g.Exchange(within(t, testTimeout), nil)
	requireBlames(t, err, hal.ErrPeer, []int{1}, "was reset")
}
