package transport

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

// blocking is the stream on systems where the rank cannot have the descriptor. It hands each buffer to a goroutine that
// blocks, and then wakes the rank.
type blocking struct {
	e              *Endpoint
	conn           net.Conn
	reader, writer helper
}

// helper is one direction's goroutine.
type helper struct {
	jobs    chan []byte
	started bool // a job was given whose result has not been taken
	running sync.WaitGroup
	done    atomic.Bool
	n       int
	err     error
}

// start gives b to the helper, unless it has a job already.
func (s *blocking) start(d *helper, b []byte, do func(net.Conn, []byte) (int, error)) {
	if d.started {
		return
	}
	if d.jobs == nil {
		d.jobs = make(chan []byte, 1)
		s.e.RelyOnGoroutines()
		s.e.Go(func(ctx context.Context) { s.serve(ctx, d, do) })
	}
	d.started = true
	d.running.Add(1)
	d.jobs <- b
}

func (s *blocking) serve(ctx context.Context, d *helper, do func(net.Conn, []byte) (int, error)) {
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
func (d *helper) result() (int, error) {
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

func (s *blocking) Read(b []byte) (int, error) {
	s.Arm(b, nil)
	return s.reader.result()
}

func (s *blocking) Write(queue [][]byte) (int, error) {
	s.Arm(nil, queue[0])
	return s.writer.result()
}

func (s *blocking) Arm(in, out []byte) {
	if in != nil {
		s.start(&s.reader, in, net.Conn.Read)
	}
	if out != nil {
		s.start(&s.writer, out, net.Conn.Write)
	}
}

func (s *blocking) Interrupt() {
	_ = s.conn.SetDeadline(time.Unix(1, 0)) // fails only if it is closed, which has the same effect
	s.reader.running.Wait()
	s.writer.running.Wait()
}

func (s *blocking) close() { wire.Drop(s.conn) }
