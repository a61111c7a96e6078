package transport

import (
	"net"
	"os"
	"sync"

	"github.com/ccl/ccl/internal/control/wire"
)

// sealLimit is how much is encrypted for one system call. The records are still in the core's cache when they are sent.
const sealLimit = 256 << 10

// A recordBuffer has room for sealLimit bytes and their records' headers. An idle connection holds none.
type recordBuffer [sealLimit + 4<<10]byte

var recordBuffers = sync.Pool{New: func() any { return new(recordBuffer) }}

// encrypted runs crypto/tls on the rank's own goroutine. TLS reads and writes only memory, and so never blocks.
type encrypted struct {
	stream // carries the records
	tls    net.Conn

	records records
	drained bool // TLS has nothing to give until more records come
	sealed  int  // the bytes at the front of the caller's queue that records.out holds
	queue   [1][]byte
}

// records is what TLS takes for its connection.
type records struct {
	in, out             []byte // not yet given to TLS, and not yet sent
	inBuffer, outBuffer *recordBuffer
}

func (r *records) Read(b []byte) (int, error) {
	if len(r.in) == 0 {
		return 0, os.ErrDeadlineExceeded // the one kind of error after which TLS can read on
	}
	n := copy(b, r.in)
	r.in = r.in[n:]
	return n, nil
}

func (r *records) Write(b []byte) (int, error) {
	r.out = append(r.out, b...)
	return len(b), nil
}

func encrypt(conn net.Conn, over stream) stream {
	s := &encrypted{stream: over, tls: conn}
	wire.Redirect(conn, &s.records)
	return s
}

func (s *encrypted) Read(b []byte) (n int, err error) {
	r := &s.records
	for n < len(b) {
		if s.drained {
			if n > 0 {
				break
			}
			r.inBuffer = recordBuffers.Get().(*recordBuffer)
			size, err := s.stream.Read(r.inBuffer[:])
			if r.in, s.drained = r.inBuffer[:size], size == 0; s.drained {
				release(&r.inBuffer, &r.in)
				return 0, err
			}
		}
		size, err := s.tls.Read(b[n:])
		if n += size; len(r.in) == 0 {
			release(&r.inBuffer, &r.in)
		}
		if s.drained = err == os.ErrDeadlineExceeded; err != nil && !s.drained { //nolint:errorlint // TLS passes it on bare
			if n > 0 {
				break // TLS repeats the error
			}
			return 0, err
		}
	}
	return n, nil
}

// Write counts bytes as taken only when the last of their records is sent, so that the caller goes on calling until then.
func (s *encrypted) Write(queue [][]byte) (int, error) {
	r := &s.records
	if s.sealed == 0 {
		r.outBuffer = recordBuffers.Get().(*recordBuffer)
		r.out = append(r.outBuffer[:0], r.out...)
		for i := 0; i < len(queue) && len(r.out) < sealLimit; i++ {
			n, err := s.tls.Write(queue[i][:min(len(queue[i]), sealLimit-len(r.out))])
			if err != nil {
				return 0, err
			}
			s.sealed += n
		}
	}
	s.queue[0] = r.out
	n, err := s.stream.Write(s.queue[:])
	s.queue[0] = nil
	if r.out = r.out[n:]; len(r.out) > 0 {
		return 0, err
	}
	release(&r.outBuffer, &r.out)
	n, s.sealed = s.sealed, 0
	return n, nil
}

func release(buffer **recordBuffer, rest *[]byte) {
	if *buffer != nil {
		recordBuffers.Put(*buffer)
	}
	*buffer, *rest = nil, nil
}
