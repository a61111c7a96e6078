// Package conntest has connections that fail in ways that a test cannot get from the kernel at will.
package conntest

import (
	"io"
	"net"
	"syscall"
)

// ResetInWrite returns conn as if it had been reset. The kernel tells only one call: here the one Write, which returns
// only after Close. Read sees an end.
func ResetInWrite(conn net.Conn) net.Conn {
	return resetInWrite{conn, make(chan struct{}), make(chan struct{})}
}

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
