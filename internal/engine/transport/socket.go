package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

// readAhead is how much a short read asks for, so that a frame and a short payload cost one system call.
const readAhead = 4 << 10

// socket is the Conn to a rank on another host.
//
// The rank reads and writes the descriptor itself, which spares a trip through the scheduler. For an encrypted
// connection, and on systems other than Linux, it hands each buffer to a goroutine that blocks and wakes the rank.
type socket struct {
	e *Endpoint

	connected atomic.Bool // conn, fd and err are set
	conn      net.Conn
	fd        descriptor
	err       error

	reader, writer blocking
	ahead          []byte // read but not yet wanted; part of buffer
	buffer         [readAhead]byte
}

// blocking is one direction's goroutine.
type blocking struct {
	jobs    chan []byte
	started bool // a job was given whose result has not been taken
	running sync.WaitGroup
	done    atomic.Bool
	n       int
	err     error
}

// TCP is the Dial that carries a peer's bytes on the connection of Endpoint.Connect.
func TCP(e *Endpoint, peer int) Conn {
	s := &socket{e: e}
	e.Go(func(ctx context.Context) {
		if s.conn, s.err = e.Connect(ctx, peer); s.err == nil {
			s.fd = e.adopt(s.conn)
		}
		s.connected.Store(true)
		e.Wake()
		if s.err == nil {
			<-ctx.Done()
			if s.fd.usable() { // either way, what was written is still delivered
				s.fd.close()
			} else {
				wire.Drop(s.conn)
			}
		}
	})
	return s
}

// start gives b to the direction's goroutine, unless it has a job already.
func (s *socket) start(d *blocking, b []byte, do func(net.Conn, []byte) (int, error)) {
	if d.started {
		return
	}
	if d.jobs == nil {
		d.jobs = make(chan []byte, 1)
		s.e.Go(func(ctx context.Context) { s.serve(ctx, d, do) })
	}
	d.started = true
	d.running.Add(1)
	d.jobs <- b
}

func (s *socket) serve(ctx context.Context, d *blocking, do func(net.Conn, []byte) (int, error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case b := <-d.jobs:
			d.n, d.err = do(s.conn, b)
			d.done.Store(true)
			d.running.Done()
			s.e.Wake()
		}
	}
}

// result takes the outcome of the started job, or nothing while it runs.
func (d *blocking) result() (int, error) {
	if !d.done.Load() {
		return 0, nil
	}
	d.done.Store(false)
	d.started = false
	if d.n > 0 && d.err == io.EOF { //nolint:errorlint // io.Reader returns it bare
		return d.n, nil
	}
	return d.n, d.err
}

// withAddress adds the peer's address to an error that lacks it.
func (s *socket) withAddress(op string, err error) error {
	if err == nil {
		return nil
	}
	if _, has := errors.AsType[*net.OpError](err); has {
		return err
	}
	return &net.OpError{Op: op, Net: "tcp", Addr: s.conn.RemoteAddr(), Err: err}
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
		case s.reader.started:
			n, err = s.reader.result()
		case s.fd.usable():
			n, err = s.fd.read(s.target(b))
		default:
			s.e.RelyOnGoroutines()
			s.Arm(b, nil)
		}
		if err != nil || len(b) >= readAhead {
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
	case s.writer.started:
		n, err := s.writer.result()
		return n, s.withAddress("write", err)
	case s.fd.usable():
		n, err := s.fd.write(queue)
		return n, s.withAddress("write", err)
	}
	s.e.RelyOnGoroutines()
	s.Arm(nil, queue[0])
	return 0, nil
}

func (s *socket) Arm(in, out []byte) {
	if !s.connected.Load() || s.err != nil {
		return
	}
	if s.fd.usable() {
		s.fd.arm(in != nil, out != nil)
		return
	}
	if in != nil {
		s.start(&s.reader, s.target(in), net.Conn.Read)
	}
	if out != nil {
		s.start(&s.writer, out, net.Conn.Write)
	}
}

func (s *socket) Interrupt() {
	if s.connected.Load() && s.err == nil && !s.fd.usable() {
		_ = s.conn.SetDeadline(time.Unix(1, 0)) // fails only if it is closed, which has the same effect
		s.reader.running.Wait()
		s.writer.running.Wait()
	}
}
