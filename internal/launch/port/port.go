// Package port chooses the loopback port at which the ranks of a local job will meet.
package port

import (
	"fmt"
	"net"
	"strconv"
)

// A Reservation is a TCP port of 127.0.0.1 that nobody listens on yet.
type Reservation struct {
	Number  int
	release func()
}

// Reserve chooses a free port. On Linux, until Release, the system gives it to no socket that asks for just any port,
// while a listener that names it gets it, as often as it likes, if it sets SO_REUSEADDR as package net does.
// Elsewhere the port is only known to have been free.
func Reserve() (Reservation, error) {
	if r, ok := hold(); ok {
		return r, nil
	}
	number, err := try(0)
	if err != nil {
		return Reservation{}, fmt.Errorf("finding a free port: %w", err)
	}
	return Reservation{Number: number, release: func() {}}, nil
}

// Addr returns the port as host:port.
func (r Reservation) Addr() string { return address(r.Number) }

// Release ends the reservation. Sockets on the port are not affected.
func (r Reservation) Release() { r.release() }

func address(number int) string { return "127.0.0.1:" + strconv.Itoa(number) }

// try listens on a port for a moment, and returns its number.
func try(number int) (int, error) {
	l, err := net.Listen("tcp", address(number))
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}
