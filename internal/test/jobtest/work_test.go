//go:build linux

package jobtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ccl/ccl"
)

var errWrong = errors.New("wrong result")

// A trial is one call whose inputs depend on the step, the rank and the index.
type trial struct {
	ctx      context.Context //nolint:containedctx // lives for one call
	c        *ccl.Comm
	step     int
	n, root  int
	onDevice bool
}

func (t trial) value(rank, i int) int32 { return int32(t.step*7919 + (rank+1)*(i%8191+1) + i) }

func (t trial) sum(i int) (total int32) {
	for rank := range t.c.Size() {
		total += t.value(rank, i)
	}
	return total
}

// run gives call a source of in elements and a destination of out, and compares that with want.
func (t trial) run(in, out int, want func(i int) int32, call func(dst, src ccl.Buffer) error) error {
	input, got := make([]int32, in), make([]int32, out)
	for i := range input {
		input[i] = t.value(t.c.Rank(), i)
	}
	if t.onDevice {
		call = t.throughDevice(call)
	}
	if err := call(ccl.Slice(got), ccl.Slice(input)); err != nil {
		return err
	}
	for i := range got {
		if want != nil && got[i] != want(i) {
			return fmt.Errorf("%w in step %d: element %d of %d is %d, not %d", errWrong, t.step, i, out, got[i], want(i))
		}
	}
	return nil
}

func (t trial) throughDevice(call func(dst, src ccl.Buffer) error) func(dst, src ccl.Buffer) error {
	return func(dst, src ccl.Buffer) error {
		memory, err := t.c.Alloc(dst.Len()+src.Len(), ccl.Int32)
		if err != nil {
			return err
		}
		to, from := memory.Sub(0, dst.Len()), memory.Sub(dst.Len(), memory.Len())
		local := context.WithoutCancel(t.ctx)
		if err := t.c.Copy(local, from, src); err != nil {
			return err
		}
		if err := call(to, from); err != nil {
			return err // the memory stays in use until Close
		}
		return errors.Join(t.c.Copy(local, dst, to), t.c.Free(memory))
	}
}

func (t trial) allReduce() error {
	return t.run(t.n, t.n, t.sum, func(dst, src ccl.Buffer) error { return t.c.AllReduce(t.ctx, dst, src, ccl.Sum) })
}

func (t trial) reduce() error {
	want := t.sum
	if t.c.Rank() != t.root {
		want = nil
	}
	return t.run(t.n, t.n, want, func(dst, src ccl.Buffer) error { return t.c.Reduce(t.ctx, dst, src, ccl.Sum, t.root) })
}

func (t trial) broadcast() error {
	want := func(i int) int32 { return t.value(t.root, i) }
	return t.run(t.n, t.n, want, func(dst, src ccl.Buffer) error {
		if err := t.c.Copy(context.WithoutCancel(t.ctx), dst, src); err != nil {
			return err
		}
		return t.c.Broadcast(t.ctx, dst, t.root)
	})
}

func (t trial) allGather() error {
	want := func(i int) int32 { return t.value(i/t.n, i%t.n) }
	return t.run(t.n, t.n*t.c.Size(), want, func(dst, src ccl.Buffer) error { return t.c.AllGather(t.ctx, dst, src) })
}

func (t trial) reduceScatter() error {
	want := func(i int) int32 { return t.sum(t.c.Rank()*t.n + i) }
	return t.run(t.n*t.c.Size(), t.n, want, func(dst, src ccl.Buffer) error { return t.c.ReduceScatter(t.ctx, dst, src, ccl.Sum) })
}

func (t trial) allToAll() error {
	want := func(i int) int32 { return t.value(i/t.n, t.c.Rank()*t.n+i%t.n) }
	return t.run(t.n*t.c.Size(), t.n*t.c.Size(), want, func(dst, src ccl.Buffer) error { return t.c.AllToAll(t.ctx, dst, src) })
}

// swap sends to one rank while it receives from another.
func (t trial) swap(to, from int) error {
	return t.run(t.n, t.n, func(i int) int32 { return t.value(from, i) }, func(dst, src ccl.Buffer) error {
		var b ccl.Batch
		b.Send(src, to)
		b.Recv(dst, from)
		return t.c.Start(t.ctx, &b).Wait()
	})
}

func (t trial) shift() error {
	rank, size := t.c.Rank(), t.c.Size()
	return t.swap((rank+t.root)%size, (rank-t.root+size)%size)
}

func (t trial) barrier() error { return t.c.Barrier(t.ctx) }

// inChild reduces on a communicator split off for the purpose, whose ranks are the same.
func (t trial) inChild() error {
	child, err := t.c.Split(t.ctx, 0, 0)
	if err != nil {
		return err
	}
	parent := t.c
	t.c = child
	if err = t.allReduce(); err != nil {
		parent.Abort(err) // others may have gone on to their next call there
	}
	return errors.Join(err, child.Close())
}

var calls = []func(trial) error{
	trial.allReduce, trial.reduce, trial.broadcast, trial.allGather, trial.reduceScatter, trial.allToAll, trial.shift, trial.barrier,
}

// A workload is an endless list of checked calls that all ranks derive from one seed.
type workload struct {
	Seed   uint64
	Splits bool // some steps use a child communicator
}

func (w workload) trial(ctx context.Context, c *ccl.Comm, step int) (trial, func(trial) error) {
	r := rand.New(rand.NewPCG(w.Seed, uint64(step)))
	t := trial{ctx: ctx, c: c, step: step, n: 1 + r.IntN(1<<r.IntN(19)), root: r.IntN(c.Size()), onDevice: r.IntN(3) == 0}
	choices := calls
	if w.Splits {
		choices = append(slices.Clip(calls), trial.inChild)
	}
	return t, choices[r.IntN(len(choices))]
}

func (w workload) step(ctx context.Context, c *ccl.Comm, step int) error {
	t, call := w.trial(ctx, c, step)
	return call(t)
}

func (w workload) steps(ctx context.Context, c *ccl.Comm, count int) error {
	for step := range count {
		if err := w.step(ctx, c, step); err != nil {
			return err
		}
	}
	return nil
}

// A result is an error in a form that crosses processes.
type result struct {
	Kind  string // "ok", or the name that resultOf gives its sentinel
	Peers []int
	Text  string
}

func resultOf(err error) result {
	if err == nil {
		return result{Kind: "ok"}
	}
	r := result{Kind: "other", Text: err.Error()}
	if e, ok := errors.AsType[*ccl.Error](err); ok {
		r.Peers = e.Peers
	}
	// ErrAborted also matches its cause, which says more.
	for _, kind := range []struct {
		name string
		err  error
	}{
		{"wrong", errWrong}, {"mismatch", ccl.ErrMismatch}, {"peer", ccl.ErrPeer}, {"deadline", context.DeadlineExceeded},
		{"canceled", context.Canceled}, {"aborted", ccl.ErrAborted}, {"invalid", ccl.ErrInvalid},
	} {
		if errors.Is(err, kind.err) {
			r.Kind = kind.name
			break
		}
	}
	return r
}
