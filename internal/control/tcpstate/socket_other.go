//go:build !linux

package tcpstate

import "net"

// A Socket follows a connection, which this system does not allow: none is ever made.
type Socket struct{ history }

// A Finder is needed only with a Socket.
type Finder struct{}

// Follow returns nil.
func Follow(*net.TCPConn) *Socket { return nil }

// Look is never called.
func (s *Socket) Look(*Finder) State { return s.judge(sample{}) }

// Starved is never called.
func (*Socket) Starved() bool { return false }

// Shutdown is never called.
func (*Socket) Shutdown() {}
