package serve

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/ccl/ccl"
)

// Before each step rank 0 broadcasts a plan, on the host: a header, and a body only if requests come or go.
// The body has the index of each request that has ended, and then the length and data of each that joins.

// The words of the header.
const (
	endedCount = iota
	joinedCount
	bodyBytes
	stopping
	headerWords
)

var le = binary.LittleEndian

// loop is what one rank's Run keeps from step to step.
type loop struct {
	header        [headerWords]int64
	active, ended []*Request
	given         []*Request // the step's own copy of active
	lastID        uint64
}

func (s *Server) run(ctx context.Context) error {
	host, planning, stepping := s.comm.OnHost(), ccl.LabelCalls(ctx, "serve plan"), ccl.LabelCalls(ctx, "serve step")
	// A follower that has closed its communicator is noticed only by a call, which must not wait for the first request.
	if err := s.comm.Await(planning, 0); err != nil {
		return err
	}
	for l := new(loop); ; {
		if len(l.active) == 0 {
			if err := s.awaitWork(planning); err != nil {
				return err
			}
		}
		var body []byte
		var joining []*call
		if host.Rank() == 0 {
			body, joining = s.plan(l)
		}
		if err := host.Broadcast(planning, ccl.Slice(l.header[:]), 0); err != nil || l.header[stopping] != 0 {
			return err
		}
		if n := l.header[bodyBytes]; n > 0 {
			if body == nil {
				body = make([]byte, n)
			}
			if err := host.Broadcast(planning, ccl.Slice(body), 0); err != nil {
				return err
			}
			l.follow(body, joining)
		}
		if len(l.active)+len(l.ended) > 0 {
			l.given = append(l.given, l.active...)
			if err := s.step(stepping, l.given, l.ended); err != nil {
				return err
			}
			l.given, l.ended = slices.Delete(l.given, 0, len(l.given)), slices.Delete(l.ended, 0, len(l.ended))
		}
	}
}

// awaitWork returns on all ranks when rank 0 has something to plan.
func (s *Server) awaitWork(ctx context.Context) error {
	for s.comm.Rank() == 0 && !s.hasWork() && ctx.Err() == nil && s.comm.Err() == nil {
		select {
		case <-s.work:
		case <-ctx.Done():
		case <-s.comm.Broken():
		}
	}
	return s.comm.Await(ctx, 0)
}

func (s *Server) hasWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting) > 0 || s.refusal != nil
}

// plan fills the header, and returns the body and the calls that join.
func (s *Server) plan(l *loop) (body []byte, joining []*call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.header = [headerWords]int64{}
	staying := len(l.active)
	for i, r := range l.active {
		if r.call.ended {
			body, staying = le.AppendUint64(body, uint64(i)), staying-1
		}
	}
	joining = slices.Clone(s.waiting[:min(len(s.waiting), s.maxActive-staying)])
	s.waiting = slices.Delete(s.waiting, 0, len(joining))
	for _, c := range joining {
		body, c.data = append(le.AppendUint64(body, uint64(len(c.data))), c.data...), nil
	}
	l.header[endedCount], l.header[joinedCount], l.header[bodyBytes] = int64(len(l.active)-staying), int64(len(joining)), int64(len(body))
	if s.refusal != nil && len(l.active)+len(joining) == 0 {
		l.header[stopping] = 1
	}
	return body, joining
}

// follow makes the changes of a plan. joining is nil except on rank 0.
func (l *loop) follow(body []byte, joining []*call) {
	for range l.header[endedCount] {
		i := le.Uint64(body)
		l.ended, l.active[i], body = append(l.ended, l.active[i]), nil, body[8:]
	}
	l.active = slices.DeleteFunc(l.active, func(r *Request) bool { return r == nil })
	for i := range l.header[joinedCount] {
		end := 8 + le.Uint64(body)
		l.lastID++
		r := &Request{ID: l.lastID, Data: bytes.Clone(body[8:end])}
		if joining != nil {
			r.call = joining[i]
		}
		l.active, body = append(l.active, r), body[end:]
	}
}
