package elastic

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/ccl/ccl"
)

// The state travels from rank 0 as chunks, each after its length, and ends with an empty one.
// Ranks that hold the state take part, and drop what they get.
const chunkBytes = 4 << 20

// handOver gives the newcomers rank 0's state. The error is a leaving if it is that of Save or Load.
func (m *member) handOver(ctx context.Context, c *ccl.Comm) error {
	if m.roster.Holders == c.Size() {
		return nil
	}
	s := &stream{ctx: ctx, comm: c}
	if c.Rank() == 0 {
		w := bufio.NewWriterSize(s, chunkBytes)
		if err := m.job.Save(w); err != nil && s.err == nil {
			return leaving{fmt.Errorf("elastic: Save: %w", err)}
		}
		if w.Flush() == nil {
			s.move(nil)
		}
		return s.err
	}

	s.buffer = make([]byte, chunkBytes)
	// The state that this process started with stays whole for as long as nothing has come to replace it.
	if s.receive(); s.err == nil && m.Holds != holdsJob {
		m.standing = standing{Holds: holdsNothing}
		if err := m.job.Load(s); err != nil && s.err == nil {
			return leaving{fmt.Errorf("elastic: Load: %w", err)}
		}
	}
	for s.err == nil && !s.ended {
		s.receive()
	}
	if s.err == nil {
		m.standing = standing{Holds: holdsJob, Step: m.roster.Step}
	}
	return s.err
}

// stream is written on rank 0 and read on the others.
type stream struct {
	ctx            context.Context
	comm           *ccl.Comm
	buffer, unread []byte
	ended          bool
	err            error // of the communicator
}

// move broadcasts all of rank 0's chunk, and returns the part of chunk that this has filled.
func (s *stream) move(chunk []byte) []byte {
	length := []int32{int32(len(chunk))}
	if s.err = s.comm.Broadcast(s.ctx, ccl.Slice(length), 0); s.err == nil && length[0] > 0 {
		if s.err = s.comm.Broadcast(s.ctx, ccl.Slice(chunk[:length[0]]), 0); s.err == nil {
			return chunk[:length[0]]
		}
	}
	return nil
}

func (s *stream) receive() {
	s.unread = s.move(s.buffer)
	s.ended = s.err == nil && len(s.unread) == 0
}

func (s *stream) Write(p []byte) (n int, _ error) {
	for n < len(p) && s.err == nil {
		n += len(s.move(p[n:min(n+chunkBytes, len(p))]))
	}
	return n, s.err
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 && s.err == nil && !s.ended {
		s.receive()
	}
	if s.ended {
		return 0, io.EOF
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, s.err
}
