// Package serve runs requests on a model that is spread over ranks. Rank 0 takes them from any number of goroutines,
// such as HTTP handlers, and all ranks advance the same requests, a step at a time.
//
//	s := serve.New(c, step)
//	if c.Rank() == 0 {
//		go http.ListenAndServe(":8080", handler(s)) // which ranges over s.Call
//	}
//	err := s.Run(ctx)
//
// Requests join and leave between steps, so a client that hangs up never reaches a collective.
package serve

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ccl/ccl"
)

// The errors of [Server.Call], beside those of its context, of [Request.Finish] and of [Server.Run].
var (
	ErrBusy    = errors.New("serve: too many requests are waiting")
	ErrClosed  = errors.New("serve: the server is shutting down")
	ErrTooSlow = errors.New("serve: the client has left too much of its reply unread")
)

// Step advances all active requests, say by one token. It is called in one goroutine, with equal lists on all ranks,
// oldest first, and nothing else may make calls on the communicator. It should make them with ctx, which has a label.
//
// Each request that was ever active is in ended once, after it has finished or been abandoned: free its cache then.
// Either list may be empty. An error ends Run on every rank, and breaks the communicator.
type Step func(ctx context.Context, active, ended []*Request) error

// Option is a limit for [New]. Only rank 0's count.
type Option func(*Server)

// WithMaxActive sets the most requests in one step. The default is 64.
func WithMaxActive(n int) Option { return func(s *Server) { s.maxActive = n } }

// WithMaxWaiting sets how many calls beyond those may be open, before one gets [ErrBusy]. The default is 256.
func WithMaxWaiting(n int) Option { return func(s *Server) { s.maxWaiting = n } }

// WithMaxUnread sets how many bytes of a reply may be unread, counting 32 more for each part. A request that is given
// another part then fails with [ErrTooSlow]. The default is 1 MiB.
func WithMaxUnread(bytes int) Option { return func(s *Server) { s.maxUnread = bytes } }

// Server is one rank's end of a service.
type Server struct {
	comm                             *ccl.Comm
	step                             Step
	maxActive, maxWaiting, maxUnread int
	invalid                          error

	work    chan struct{} // wakes an idle Run on rank 0
	stopped chan struct{} // closed when Run has returned

	mu       sync.Mutex
	started  bool
	returned bool
	refusal  error              // for new calls: ErrClosed, or the error of Run
	err      error              // of Run
	calls    map[*call]struct{} // the open ones
	waiting  []*call
}

// New returns a server on c. It is local. A bad argument makes Run and Call fail with [ccl.ErrInvalid].
func New(c *ccl.Comm, step Step, opts ...Option) *Server {
	s := &Server{
		comm: c, step: step, maxActive: 64, maxWaiting: 256, maxUnread: 1 << 20,
		work: make(chan struct{}, 1), stopped: make(chan struct{}), calls: map[*call]struct{}{},
	}
	for _, option := range opts {
		option(s)
	}
	switch {
	case step == nil:
		s.invalid = invalid("the step is nil")
	case s.maxActive < 1 || s.maxWaiting < 0 || s.maxUnread < 1:
		s.invalid = invalid("WithMaxActive and WithMaxUnread take 1 or more, and WithMaxWaiting 0 or more")
	case c.Rank() != 0:
		s.refusal = invalid("only rank 0 takes calls")
	}
	if s.invalid != nil {
		s.refusal = s.invalid
	}
	return s
}

func invalid(why string) error { return fmt.Errorf("serve: %w: %s", ccl.ErrInvalid, why) }

// Run takes steps until rank 0 has shut down, and then returns nil, with the communicator still usable. Every rank calls
// it, once. Rank 0 waits for the others to begin as in any call, and then for requests without a limit. If Run fails, as
// when ctx ends or a rank dies, it does so on every rank, the communicator is broken, and all open calls get the error.
func (s *Server) Run(ctx context.Context) (err error) {
	s.mu.Lock()
	again := s.started
	s.started = true
	s.mu.Unlock()
	if again {
		return invalid("Run was called twice")
	}
	err = errors.New("serve: the step panicked, or ended its goroutine")
	defer func() { s.stop(err) }()
	if s.invalid != nil {
		return s.invalid
	}
	return s.run(ctx)
}

func (s *Server) stop(err error) {
	if err != nil {
		s.comm.Abort(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err = err; err != nil {
		s.refusal = err
		s.endAllLocked(err)
	}
	s.returned = true
	close(s.stopped)
}

// Shutdown makes rank 0 refuse new calls, and waits until the others have been served and Run has returned. If ctx ends
// first, it fails them with [ErrClosed] and returns the context's error; Run then returns after one more step.
// On the other ranks it only waits. It returns the error of Run, if that failed.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	if s.refusal == nil {
		s.refusal = ErrClosed
	}
	s.mu.Unlock()
	signal(s.work)
	select {
	case <-s.stopped:
		return s.err
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.returned {
			return s.err
		}
		s.endAllLocked(ErrClosed)
		return ctx.Err()
	}
}

func (s *Server) endAllLocked(err error) {
	for c := range s.calls {
		c.endLocked(err)
	}
	s.waiting = nil
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
