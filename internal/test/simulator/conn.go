package simulator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/kernel"
)

// comm is what the ranks of a communicator share.
type comm struct {
	size    int
	parties map[meeting]*party // those that some rank has yet to join
}

// meeting names a party: the nth collective, or the nth message from one rank to another.
type meeting struct{ from, to, nth int }

type conn struct {
	host    *Host
	device  *device
	comm    *comm
	rank    int
	issued  map[meeting]int // by meeting with nth 0
	batches []*task         // the end of each, by Ticket
	calls   []*task         // from the first that may be unfinished
}

func (c *conn) Features() hal.Features {
	lib := &c.host.lib
	return hal.Features{Product: lib.Product, Release: lib.Release, Streams: c.device != nil, SeparateBuffers: !lib.InPlace}
}

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	return c.host.lib.Has == nil || c.host.lib.Has(k, t, r)
}

func (c *conn) ordinal() int {
	if c.device == nil {
		return c.rank
	}
	return c.device.ordinal
}

func (c *conn) Submit(_ context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	if err := c.host.hook(c.ordinal(), "Submit", ops); err != nil {
		return 0, err
	}
	var before []*task
	if len(c.batches) > 0 {
		before = append(before, c.batches[len(c.batches)-1])
	}
	if c.device != nil {
		before = append(before, c.device.streams[s])
	}
	all, messages := slices.Clone(before), new([]*party)
	for i, op := range ops {
		if err := c.valid(ops, i); err != nil {
			return 0, c.host.breach("rank %d: %+v: %w", c.rank, op, err)
		}
		op.DstCounts, op.SrcCounts, op.Matrix = slices.Clone(op.DstCounts), slices.Clone(op.SrcCounts), slices.Clone(op.Matrix)
		t := &task{after: before, conn: c, op: op}
		if !op.Kind.PointToPoint() {
			t.after = all[:len(all):len(all)]
		}
		if c.join(t); op.Kind.PointToPoint() {
			t.messages, *messages = messages, append(*messages, t.party)
		}
		all = append(all, t)
	}
	end := &task{after: all}
	if c.batches = append(c.batches, end); c.device != nil {
		c.device.streams[s] = end
	}
	c.host.wake()
	return hal.Ticket(len(c.batches) - 1), nil
}

// valid applies the rules of the strictest vendor to ops[i].
func (c *conn) valid(ops []hal.Op, i int) error {
	op := &ops[i]
	_, srcErr := c.bytes(op.Src)
	_, dstErr := c.bytes(op.Dst)
	switch k := op.Kind; {
	case !c.Has(k, op.DType, op.Reduce):
		return errors.New("the library has no such call")
	case k.PointToPoint() && (op.Peer == c.rank || i > 0 && !ops[i-1].Kind.PointToPoint()):
		return errors.New("a message to oneself, or after a collective")
	case call.InPlace(op) && (k >= hal.AllToAll || k != hal.AllReduce && !c.host.lib.InPlace):
		return errors.New("the buffers must differ")
	}
	for _, other := range ops[:i] {
		if call.Overlap(op.Dst, other.Dst) || call.Overlap(op.Dst, other.Src) || call.Overlap(op.Src, other.Dst) {
			return errors.New("it depends on another call of its batch")
		}
	}
	return errors.Join(srcErr, dstErr)
}

func (c *conn) bytes(m hal.Mem) ([]byte, error) {
	if c.device != nil {
		return c.device.bytes(m)
	}
	return m.Bytes(), nil
}

func (c *conn) join(t *task) {
	key, size, seat := meeting{from: -1}, c.comm.size, c.rank
	switch t.op.Kind {
	case hal.Send:
		key, size, seat = meeting{from: c.rank, to: t.op.Peer}, 2, 0
	case hal.Recv:
		key, size, seat = meeting{from: t.op.Peer, to: c.rank}, 2, 1
	default:
	}
	c.issued[key]++
	key.nth = c.issued[key]
	if t.party = c.comm.parties[key]; t.party == nil {
		t.party = &party{tasks: make([]*task, size)}
		c.comm.parties[key] = t.party
	}
	if t.party.tasks[seat] = t; !slices.Contains(t.party.tasks, nil) {
		delete(c.comm.parties, key)
	}
	for len(c.calls) > 0 && c.calls[0].done {
		c.calls = c.calls[1:]
	}
	c.calls = append(c.calls, t)
}

func (c *conn) Wait(ctx context.Context, t hal.Ticket) error {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	if err := c.host.hook(c.ordinal(), "Wait", nil); err != nil {
		return err
	}
	return c.host.await(ctx, c.batches[t])
}

// Abort drops the unfinished calls. Copies that wait behind them then run.
func (c *conn) Abort() error {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	for _, t := range c.calls {
		t.finish()
	}
	c.host.wake()
	return nil
}

func (c *conn) Close() error { return c.Abort() }

// run makes the call, from the inputs as they were before it.
func (p *party) run() error {
	n, first := len(p.tasks), p.tasks[0].op
	srcs, dsts := make([][]byte, n), make([][]byte, n)
	for i, t := range p.tasks {
		if a, b := first, t.op; a.DType != b.DType || a.Count != b.Count || a.Reduce != b.Reduce ||
			!a.Kind.PointToPoint() && (a.Kind != b.Kind || a.Peer != b.Peer || !slices.Equal(a.Matrix, b.Matrix)) {
			return fmt.Errorf("%w: %+v met %+v", hal.ErrMismatch, a, b)
		}
		src, srcErr := t.conn.bytes(t.op.Src)
		dst, dstErr := t.conn.bytes(t.op.Dst)
		if err := errors.Join(srcErr, dstErr); err != nil {
			return err
		}
		srcs[i], dsts[i] = slices.Clone(src), dst
	}
	if first.Kind == hal.Send {
		copy(dsts[1], srcs[0])
		return nil
	}
	for to, dst := range dsts {
		var parts [][]byte
		for from, t := range p.tasks {
			parts = append(parts, given(t.op, srcs[from], from, to))
		}
		result := slices.Concat(parts...)
		if first.Kind.Reduces() && len(result) > 0 {
			result = result[:len(parts[0])]
			kernel.Reduce(first.DType, first.Reduce, result, parts, n)
		}
		if len(result) != len(dst) {
			return fmt.Errorf("%w: %v gives rank %d %d bytes, for a buffer of %d", hal.ErrMismatch, first.Kind, to, len(result), len(dst))
		}
		copy(dst, result)
	}
	return nil
}

// given returns the part of src that goes from one rank to another.
func given(op hal.Op, src []byte, from, to int) []byte {
	size := op.DType.Size()
	switch k := op.Kind; {
	case (k == hal.Broadcast || k == hal.Scatter) && from != op.Peer, (k == hal.Reduce || k == hal.Gather) && to != op.Peer:
		return nil
	case k == hal.Scatter, k == hal.ReduceScatter, k == hal.AllToAll:
		return src[to*op.Count*size : (to+1)*op.Count*size]
	case op.SrcCounts != nil:
		for _, count := range op.SrcCounts[:to] {
			src = src[count*size:]
		}
		return src[:op.SrcCounts[to]*size]
	default:
		return src
	}
}
