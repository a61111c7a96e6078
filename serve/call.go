package serve

import (
	"bytes"
	"context"
	"iter"
	"slices"
)

// Request is one call, as the steps on one rank see it.
type Request struct {
	ID    uint64 // equal on all ranks; it counts from 1
	Data  []byte // what was given to Call
	State any    // this rank's own, and nil at first

	call *call // on rank 0
}

// partOverhead is about what it takes to keep a part, beside its bytes.
const partOverhead = 32

// Reply gives the caller a copy of part. It never blocks. It does nothing except on rank 0, or once the request has ended.
func (r *Request) Reply(part []byte) {
	c := r.call
	if c == nil {
		return
	}
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	switch {
	case c.ended:
	case c.unread >= c.server.maxUnread:
		c.endLocked(ErrTooSlow)
	default:
		c.parts, c.unread = append(c.parts, bytes.Clone(part)), c.unread+len(part)+partOverhead
		signal(c.changed)
	}
}

// Finish ends the request after this step. The caller gets err after the parts, unless it is nil; no other request is
// affected. It does nothing except on rank 0, so ranks cannot disagree, and only the first time.
func (r *Request) Finish(err error) {
	if c := r.call; c != nil {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		c.endLocked(err)
	}
}

// call is the caller's side of a request. The server's mutex guards it.
type call struct {
	server  *Server
	data    []byte // until the request is active
	changed chan struct{}
	parts   [][]byte
	unread  int
	ended   bool
	err     error
}

func (c *call) endLocked(err error) {
	if !c.ended {
		c.ended, c.err = true, err
		signal(c.changed)
	}
}

// Call makes a request when its loop begins, and yields the parts of the reply, which are the caller's to keep. An error
// comes last. Ending ctx, or leaving the loop, abandons the request. It is for rank 0, from any goroutine.
//
// A call is open until its loop ends, so the memory that replies hold is bounded however slowly clients read.
func (s *Server) Call(ctx context.Context, data []byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		c, err := s.open(ctx, data)
		if err != nil {
			yield(nil, err)
			return
		}
		defer s.close(ctx, c)
		defer context.AfterFunc(ctx, func() { s.abandon(ctx, c) })() // the loop's body may be blocked
		for {
			part, more, err := c.next()
			if err != nil {
				yield(nil, err)
			}
			if !more || !yield(part, nil) {
				return
			}
		}
	}
}

func (s *Server) open(ctx context.Context, data []byte) (*call, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	c := &call{server: s, data: bytes.Clone(data), changed: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.refusal != nil:
		return nil, s.refusal
	case len(s.calls)-s.maxActive >= s.maxWaiting:
		return nil, ErrBusy
	}
	s.calls[c], s.waiting = struct{}{}, append(s.waiting, c)
	signal(s.work)
	return c, nil
}

// next waits for a part, or for the end.
func (c *call) next() (part []byte, more bool, err error) {
	mu := &c.server.mu
	mu.Lock()
	defer mu.Unlock()
	for len(c.parts) == 0 {
		if c.ended {
			return nil, false, c.err
		}
		mu.Unlock()
		<-c.changed
		mu.Lock()
	}
	part, c.parts[0] = c.parts[0], nil
	c.parts, c.unread = c.parts[1:], c.unread-len(part)-partOverhead
	return part, true, nil
}

func (s *Server) abandon(ctx context.Context, c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.parts, c.ended, c.err = nil, true, ctx.Err()
	signal(c.changed)
	if i := slices.Index(s.waiting, c); i >= 0 {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
}

func (s *Server) close(ctx context.Context, c *call) {
	s.abandon(ctx, c)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, c)
}
