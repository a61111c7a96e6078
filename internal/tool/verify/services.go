package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
	"github.com/ccl/ccl/serve"
)

// forks has everything outstanding at once, by turns on the communicator and on a fork of it.
func (s *suite) forks(ctx context.Context) (err error) {
	cases, err := s.assortment(ctx)
	if err != nil {
		return err
	}
	fork, err := s.comm.Fork(ctx)
	if errors.Is(err, ccl.ErrUnsupported) { // as in splits
		s.row.Refused++
		return nil
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fork.Close()) }()
	trials, err := s.Load(ctx, cases...)
	if err != nil {
		return err
	}
	works := make([]*ccl.Work, len(trials))
	for i := range works {
		works[i] = []*ccl.Comm{fork, s.comm}[i%2].Start(ctx, batchOf(trials[i:i+1]))
	}
	for _, w := range works {
		err = cmp.Or(err, w.Wait())
	}
	return s.judge(ctx, trials, nil, err)
}

// serves answers one request with a call of the backend's and one on the host.
func (s *suite) serves(ctx context.Context) error {
	cs, err := s.baseline(ctx)
	if err != nil {
		return err
	}
	server := serve.New(s.comm, func(ctx context.Context, active, _ []*serve.Request) error {
		if len(active) == 0 {
			return nil
		}
		all, err := host.AllGather(ctx, s.comm, active[0].Data)
		active[0].Reply(slices.Concat(all...))
		active[0].Finish(nil)
		return errors.Join(err, s.direct(ctx, cs))
	})
	ended := make(chan error, 1)
	go func() { ended <- server.Run(ctx) }()
	request, reply := []byte("ping"), []byte(nil)
	if s.comm.Rank() == 0 {
		for part := range server.Call(ctx, request) { // an error comes from Run too
			reply = append(reply, part...)
		}
		_ = server.Shutdown(ctx) // likewise
	}
	if err := <-ended; err != nil {
		return err
	}
	if s.comm.Rank() == 0 && !bytes.Equal(reply, bytes.Repeat(request, s.comm.Size())) {
		s.fail("serve: the reply to %q is %q", request, reply)
	}
	return nil
}
