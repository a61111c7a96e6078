package transport

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/ccl/ccl/internal/control/bond"
	"github.com/ccl/ccl/internal/control/wire"
)

// readAhead is how much a short read asks for, so that a frame and a short payload cost one system call.
const readAhead = 4 << 10

// A stream is the Conn over a connection that has been made.
type stream interface {
	Conn
	// close ends the connection. What was written is still delivered.
	close()
}

// socket is the Conn to a rank on another host. It moves nothing until its stream is there.
type socket struct {
	connected atomic.Bool // remote and stream, or else err, are set
	remote    net.Addr
	stream    stream
	err       error

	ahead  []byte // read but not yet wanted; part of buffer
	buffer [readAhead]byte
}

// TCP is the Dial that carries a peer's bytes on the connection of Endpoint.Connect.
func TCP(e *Endpoint, peer int) Conn {
	s := new(socket)
	e.Go(func(ctx context.Context) {
		conn, err := e.Connect(ctx, peer)
		if s.err = err; err == nil {
			s.remote, s.stream = conn.RemoteAddr(), e.streamOf(conn)
		}
		s.connected.Store(true)
		e.Wake()
		if err == nil {
			<-ctx.Done()
			s.stream.close()
		}
	})
	return s
}

// streamOf has the rank read and write the descriptor itself where it can, which spares a trip through the scheduler.
func (e *Endpoint) streamOf(conn net.Conn) stream {
	if paths, ok := conn.(*bond.Conn); ok {
		paths.Notify(e.Wake)
		return bonded{e, paths}
	}
	tcp := wire.Socket(conn)
	switch direct := e.adopt(tcp); {
	case direct == nil:
		return &blocking{e: e, conn: conn}
	case tcp != conn:
		return encrypt(conn, direct)
	default:
		return direct
	}
}

// withAddress adds the peer's address to an error that lacks it.
func (s *socket) withAddress(op string, err error) error {
	if err == nil {
		return nil
	}
	if _, has := errors.AsType[*net.OpError](err); has {
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Addr: s.remote, Err: err}
}

// target returns where to read to, on behalf of b.
func (s *socket) target(b []byte) []byte {
	if len(b) < readAhead {
		return s.buffer[:]
	}
	return b
}

func (s *socket) Read(b []byte) (n int, err error) {
	if len(s.ahead) == 0 {
		switch {
		case !s.connected.Load():
			return 0, nil
		case s.err != nil:
			return 0, s.err
		}
		if n, err = s.stream.Read(s.target(b)); err != nil || len(b) >= readAhead {
			return n, s.withAddress("read", err)
		}
		s.ahead = s.buffer[:n]
	}
	n = copy(b, s.ahead)
	s.ahead = s.ahead[n:]
	return n, nil
}

func (s *socket) Write(queue [][]byte) (int, error) {
	switch {
	case !s.connected.Load():
		return 0, nil
	case s.err != nil:
		return 0, s.err
	}
	n, err := s.stream.Write(queue)
	return n, s.withAddress("write", err)
}

func (s *socket) Arm(in, out []byte) {
	if in != nil {
		in = s.target(in)
	}
	if s.connected.Load() && s.err == nil {
		s.stream.Arm(in, out)
	}
}

func (s *socket) Interrupt() {
	if s.connected.Load() && s.err == nil {
		s.stream.Interrupt()
	}
}
