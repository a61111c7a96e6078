package mixed

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/executor/lower"
)

// conn is one rank's end of a mixed communicator. It is a lower.Delegate: some ranks have streams and some do not,
// so a call must reach it uncut, and each group lowers its own share.
type conn struct {
	layout
	chunk  int
	bridge hal.Conn      // the host engine, over all ranks
	own    hal.Conn      // this rank's library, over its group
	runner *lower.Runner // of own
	device hal.Device    // nil unless own takes device memory
	copier *lower.Copier

	// The current call.
	op    hal.Op
	use   lower.Use
	slots [2]slot // of the even and the odd chunks

	// Used only outside the bridge's goroutine.
	inner       []hal.Op
	counts      []int
	packed      hal.Mem // on the device
	host, spare lower.Buffer
}

// slot is the host memory of one chunk.
type slot struct {
	partial, inbox, result lower.Buffer
	parcel                 parcel
	srcs                   [][]byte
}

// Features claims no product, because each group has its own, and no streams, because the host takes part in all.
func (c *conn) Features() hal.Features { return hal.Features{} }

// Submit runs ops to their end. Their buffers may be on the host or on this rank's device.
func (c *conn) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	return 0, c.Do(ctx, ops, lower.Use{})
}

func (c *conn) Wait(context.Context, hal.Ticket) error { return nil }

// Do runs ops, which Check has accepted.
func (c *conn) Do(ctx context.Context, ops []hal.Op, use lower.Use) error {
	c.use = use
	messages := call.Messages(ops)
	err := c.messages(ctx, ops[:messages])
	for i := messages; i < len(ops) && err == nil; i++ {
		c.op = ops[i]
		err = c.collective(ctx)
	}
	c.op = hal.Op{}
	clear(c.inner)
	c.host.Trim()
	c.spare.Trim()
	return err
}

func (c *conn) collective(ctx context.Context) error {
	switch kind := c.op.Kind; {
	case kind == hal.Barrier:
		c.inner = append(c.inner[:0], c.op)
		return c.overBridge(ctx, c.inner)
	case c.op.Count == 0 && kind != hal.AllToAllV:
		return nil
	case kind == hal.AllReduce, kind == hal.Reduce, kind == hal.Broadcast:
		return pipeline(ctx, whole{c})
	case kind == hal.AllGather, kind == hal.AllGatherV:
		return pipeline(ctx, gathered{parts{c}})
	case kind.Reduces():
		return pipeline(ctx, scattered{parts{c}})
	}
	if err := c.pairsInGroup(ctx); err != nil {
		return err
	}
	return pipeline(ctx, pairs{c})
}

// steps are the three steps of each chunk of a call.
type steps interface {
	chunks() int
	collect(ctx context.Context, chunk int) error // within the group, ending on the host
	cross(ctx context.Context, chunk int) error   // over the bridge; uses only the chunk's slot
	spread(ctx context.Context, chunk int) error  // from the host, within the group
}

// pipeline lets each chunk cross the bridge while the one before it is spread and the one after it is collected.
func pipeline(ctx context.Context, s steps) error {
	n := s.chunks()
	if n == 0 {
		return nil
	}
	if err := s.collect(ctx, 0); err != nil {
		return err
	}
	for i := range n {
		var err error
		if n == 1 {
			err = s.cross(ctx, 0)
		} else {
			err = overlap(ctx, s, i, n)
		}
		if err != nil {
			return err
		}
	}
	return s.spread(ctx, n-1)
}

func overlap(ctx context.Context, s steps, i, n int) error {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return s.cross(ctx, i) })
	both.Go(func() error {
		if i > 0 {
			if err := s.spread(ctx, i-1); err != nil {
				return err
			}
		}
		if i+1 < n {
			return s.collect(ctx, i+1)
		}
		return nil
	})
	return both.Wait()
}

// inGroup runs op among the ranks of this rank's group.
func (c *conn) inGroup(ctx context.Context, op hal.Op) error {
	op.Seq = c.op.Seq
	c.inner = append(c.inner[:0], op)
	return c.inWorld(c.runner.Do(ctx, c.inner, c.use))
}

func (c *conn) overBridge(ctx context.Context, ops []hal.Op) error {
	if len(ops) == 0 {
		return nil
	}
	ticket, err := c.bridge.Submit(ctx, 0, ops)
	if err != nil {
		return err
	}
	return c.bridge.Wait(ctx, ticket)
}

// Abort stops what the library and the bridge can stop.
func (c *conn) Abort() error {
	var err error
	for _, part := range []hal.Conn{c.own, c.bridge} {
		if a, ok := part.(hal.Aborter); ok {
			err = errors.Join(err, a.Abort())
		}
	}
	return err
}

// Close releases the parts in turn, but stops at one that the device may still be using. A second call resumes there.
func (c *conn) Close() error {
	var err error
	if c.bridge != nil {
		err, c.bridge = c.bridge.Close(), nil
	}
	if c.own != nil {
		if ownErr := c.own.Close(); ownErr != nil {
			return errors.Join(err, ownErr)
		}
		c.own = nil
	}
	if c.runner != nil {
		err = errors.Join(err, c.runner.Close())
	}
	if err = errors.Join(err, c.copier.Close()); errors.Is(err, lower.ErrBusy) {
		return err
	}
	return errors.Join(err, c.freePacked())
}
