package mixed

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/executor/lower"
)

// Runner is one rank's end of a mixed communicator, with the methods of a lower.Runner. Some ranks have streams and
// some do not, so a call reaches it whole, and each group lowers its own share.
type Runner struct {
	layout
	chunk  int
	bridge hal.Conn      // the host engine, over all ranks
	own    *lower.Runner // this rank's library, over its group
	device hal.Device    // nil unless own takes device memory
	copier *scratch.Copier

	// The current call.
	op    hal.Op
	use   lower.Use
	parts []call.Part // of op
	slots [2]slot     // of the even and the odd chunks

	// Used only outside the bridge's goroutine.
	inner       []hal.Op
	counts      []int
	packed      scratch.Device
	host, spare scratch.Host
}

// slot is the host memory of one chunk.
type slot struct {
	partial, inbox, result scratch.Host
	batch                  bridgeBatch
	srcs                   [][]byte
}

// Enqueue always fails, as Check foretells.
func (r *Runner) Enqueue(context.Context, hal.Stream, []hal.Op, lower.Use) (hal.Ticket, error) {
	return 0, errEnqueue
}

// Wait has nothing to wait for, since nothing can be enqueued.
func (r *Runner) Wait(context.Context, hal.Ticket) error { return nil }

// Do runs ops, which Check has accepted. Their buffers may be on the host or on this rank's device.
func (r *Runner) Do(ctx context.Context, ops []hal.Op, use lower.Use) error {
	messages := call.Messages(ops)
	r.use = use
	r.use.AllStaged = use.AllStaged && len(ops) == 1 // the group's share of a batch is no lone message
	err := r.messages(ctx, ops[:messages])
	r.use = use
	for i := messages; i < len(ops) && err == nil; i++ {
		r.op = ops[i]
		err = r.collective(ctx)
	}
	r.op = hal.Op{}
	clear(r.inner)
	clear(r.parts)
	r.host.Trim()
	r.spare.Trim()
	return err
}

func (r *Runner) collective(ctx context.Context) error {
	switch kind := r.op.Kind; {
	case kind == hal.Barrier:
		r.inner = append(r.inner[:0], r.op)
		return r.overBridge(ctx, r.inner)
	case r.op.Count == 0 && kind != hal.AllToAllV:
		return nil
	case kind == hal.AllReduce, kind == hal.Reduce, kind == hal.Broadcast:
		return pipeline(ctx, whole{r})
	}
	r.parts = slices.Grow(r.parts[:0], len(r.groupOf))[:len(r.groupOf)]
	call.Parts(r.parts, &r.op, r.rank)
	switch kind := r.op.Kind; {
	case kind == hal.AllGather, kind == hal.AllGatherV:
		return pipeline(ctx, gathered{sliced{r}})
	case kind.Reduces():
		return pipeline(ctx, scattered{sliced{r}})
	}
	if err := r.pairsInGroup(ctx); err != nil {
		return err
	}
	return pipeline(ctx, pairs{r})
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
func (r *Runner) inGroup(ctx context.Context, op hal.Op) error {
	op.Seq = r.op.Seq
	r.inner = append(r.inner[:0], op)
	return r.inWorld(r.own.Do(ctx, r.inner, r.use))
}

func (r *Runner) overBridge(ctx context.Context, ops []hal.Op) error {
	if len(ops) == 0 {
		return nil
	}
	ticket, err := r.bridge.Submit(ctx, 0, ops)
	if err != nil {
		return err
	}
	return r.bridge.Wait(ctx, ticket)
}

// Abort stops what the library and the bridge can stop.
func (r *Runner) Abort() error {
	err := r.own.Abort()
	if a, ok := r.bridge.(hal.Aborter); ok {
		err = errors.Join(err, a.Abort())
	}
	return err
}

// Close releases the parts in turn, but stops at one that the device may still be using.
// The error then matches scratch.ErrBusy, and a second call resumes there.
func (r *Runner) Close() error {
	var err error
	if r.bridge != nil {
		err, r.bridge = r.bridge.Close(), nil
	}
	if r.own != nil {
		err = errors.Join(err, r.own.Close())
	}
	if err = errors.Join(err, r.copier.Close()); errors.Is(err, scratch.ErrBusy) {
		return err
	}
	return errors.Join(err, r.packed.Free(r.device))
}
