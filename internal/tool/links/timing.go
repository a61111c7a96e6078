package links

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// How often a sweep times a link. The first try may have to connect. A quick transfer is the most easily disturbed, and
// costs little, so it is repeated until its best time adds up to leastTime.
const (
	tries     = 3
	mostTries = 30
	leastTime = 20 * time.Millisecond
)

// A sample is the tries of one link in one sweep.
type sample struct {
	Best, Total time.Duration
	Tries       int
}

func (s sample) enough() bool {
	return s.Tries >= mostTries || s.Tries >= tries && time.Duration(s.Tries)*s.Best >= leastTime
}

// The calls that can be timed.
const (
	bySend      = "send"
	byAllGather = "allgather"
)

// A timer is one rank's side of the transfers.
type timer struct {
	comm         *ccl.Comm
	call, memory string
	data         ccl.Buffer
	gathered     ccl.Buffer // for AllGather
	progress     func(what string, done, total int)
}

// newTimer has the ranks agree on the call and the memory, and returns their products. The memory lasts until c is closed.
func newTimer(ctx context.Context, c *ccl.Comm, cfg Config) (t *timer, products []string, err error) {
	type needs struct{ Alloc, Gather bool }
	either := func(a, b needs) needs { return needs{a.Alloc || b.Alloc, a.Gather || b.Gather} }
	job := []needs{{Alloc: cfg.Alloc, Gather: !canSend(c)}}
	if err := host.AllReduce(ctx, c, job, either); err != nil {
		return nil, nil, err
	}
	names, err := host.AllGather(ctx, c, []byte(cfg.Product))
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		products = append(products, string(name))
	}

	t = &timer{comm: c, call: bySend, memory: "slice", progress: cfg.Progress}
	buffer := func(n int) (ccl.Buffer, error) {
		// Pages that were never written are all one page, which is always in the cache.
		ones := make([]int8, n)
		for i := range ones {
			ones[i] = 1
		}
		if !job[0].Alloc {
			return ccl.Slice(ones), nil
		}
		t.memory = "alloc"
		b, err := c.Alloc(n, ccl.Int8)
		if err == nil {
			err = c.Copy(ctx, b, ccl.Slice(ones))
		}
		return b, err
	}
	if t.data, err = buffer(cfg.Bytes); err == nil && job[0].Gather {
		t.call = byAllGather
		t.gathered, err = buffer(2 * cfg.Bytes)
	}
	return t, products, err
}

func canSend(c *ccl.Comm) bool {
	for peer := range c.Size() { // in a mixed job the answer depends on the peer
		var b ccl.Batch
		b.Send(ccl.Slice([]int8{0}), peer)
		if _, err := c.Check(&b); errors.Is(err, ccl.ErrUnsupported) {
			return false
		}
	}
	return true
}

// sweep takes the steps, and returns a sample for each link on which this rank has received.
func (t *timer) sweep(ctx context.Context, what string, steps []step) (samples []sample, err error) {
	for i, s := range steps {
		if t.progress != nil {
			t.progress(what, i, len(steps))
		}
		got, err := t.round(ctx, s)
		if err != nil {
			return nil, err
		}
		samples = append(samples, got...)
	}
	return samples, nil
}

// round times one direction of all pairs, and then the other.
func (t *timer) round(ctx context.Context, s step) (samples []sample, err error) {
	send := func() error { return t.comm.Send(ctx, t.data, s.Peer) }
	receive := func() error { return t.comm.Recv(ctx, t.data, s.Peer) }
	if t.call == byAllGather {
		both, err := t.comm.Split(ctx, s.Lead, 0)
		if err != nil {
			return nil, err
		}
		defer both.Close()
		send = func() error { return both.AllGather(ctx, t.gathered, t.data) }
		receive = send
	}
	for direction, timed := range s.Timed {
		err = t.comm.OnHost().Barrier(ctx)
		switch {
		case err != nil || !timed:
		case (s.Lead == t.comm.Rank()) == (direction == 0):
			err = t.give(ctx, s.Peer, send)
		default:
			var got sample
			got, err = t.take(ctx, s.Peer, receive)
			samples = append(samples, got)
		}
		if err != nil {
			return nil, err
		}
	}
	return samples, nil
}

// give says that it is ready, and sends once the peer has started its clock. Otherwise data could wait in the system's
// buffers for a receiver that is late, which would then find the link faster than it is.
func (t *timer) give(ctx context.Context, peer int, send func() error) error {
	signals, stop := t.comm.OnHost(), []int8{0}
	for {
		err := signals.Send(ctx, ccl.Slice(stop), peer)
		if err == nil {
			err = signals.Recv(ctx, ccl.Slice(stop), peer)
		}
		if err != nil || stop[0] != 0 {
			return err
		}
		if err := send(); err != nil {
			return err
		}
	}
}

// take is the other side of give, and tells it when to stop.
func (t *timer) take(ctx context.Context, peer int, receive func() error) (sample, error) {
	signals, signal := t.comm.OnHost(), ccl.Slice([]int8{0})
	s := sample{Best: math.MaxInt64}
	for {
		err := signals.Recv(ctx, signal, peer)
		if err == nil && s.enough() {
			return s, signals.Send(ctx, ccl.Slice([]int8{1}), peer)
		}
		start := time.Now()
		if err == nil {
			err = signals.Send(ctx, signal, peer)
		}
		if err == nil {
			err = receive()
		}
		if err != nil {
			return s, err
		}
		elapsed := time.Since(start)
		s = sample{min(s.Best, elapsed), s.Total + elapsed, s.Tries + 1}
	}
}
