package transport

import "github.com/ccl/ccl/internal/control/bond"

// bonded is the stream over several links. Its goroutines wake the rank at every change, and work on copies of its bytes.
type bonded struct {
	rank Waiter
	conn *bond.Conn
}

func (s bonded) Read(b []byte) (int, error) {
	s.rank.RelyOnGoroutines()
	return s.conn.TryRead(b)
}

func (s bonded) Write(queue [][]byte) (int, error) {
	s.rank.RelyOnGoroutines()
	return s.conn.TryWrite(queue)
}

func (bonded) Arm(_, _ []byte) {}
func (bonded) Interrupt()      {}

func (s bonded) close() {
	_ = s.conn.Close() // never fails
	s.conn.Wait()
}
