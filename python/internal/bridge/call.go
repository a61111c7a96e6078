package bridge

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"github.com/ccl/ccl"
)

type kind int

const (
	joined  kind = iota // does nothing, and so ends when the group has joined
	refused             // a collective that Python refused
	barrier
	allReduce
	reduce
	broadcast
	allGather
	gather
	scatter
	reduceScatter
	allToAll
	allToAllV
	send
	recv
)

var kinds = []string{
	"joined", "refused", "barrier", "all_reduce", "reduce", "broadcast", "all_gather", "gather", "scatter", "reduce_scatter",
	"all_to_all", "all_to_all_v", "send", "recv",
}

// Lookup returns the code of a kind of call, or of a dtype as PyTorch names it. Any other dtype has the code 0.
func Lookup(name string) int {
	return max(0, slices.Index(kinds, name), slices.IndexFunc(dtypes, func(d dtype) bool { return d.name == name }))
}

// A call is one operation of torch.distributed. One that works in place has only dst.
type call struct {
	kind     kind
	peer     int // or root
	tag      int
	op       reduction
	factor   float64       // of premulSum
	limit    time.Duration // 0: that of the group
	dst, src parts
}

// decode reads a call, which is these words:
//
//	kind, peer, tag, op, the bits of factor, limit in ms, len(dst), len(src), and then for each tensor:
//	address, dtype, bytes in an element, elements, dimensions (0 if contiguous), and each one's length and stride in elements
func decode(words []int64) call {
	next := func() int {
		word := words[0]
		words = words[1:]
		return int(word)
	}
	c := call{kind: kind(next()), peer: next(), tag: next(), op: reduction(next()), factor: math.Float64frombits(uint64(next()))}
	c.limit = time.Duration(next()) * time.Millisecond
	written := next()
	tensors := make(parts, written+next())
	for i := range tensors {
		t := &tensors[i]
		t.data, t.dtype = unsafe.Add(nil, next()), &dtypes[next()]
		element := next()
		t.size = element * next()
		for range next() {
			t.dims = append(t.dims, dim{next(), element * next()})
		}
	}
	c.dst, c.src = tensors[:written], tensors[written:]
	return c
}

// run makes the call on comm, directly on the tensors' memory wherever that is one buffer.
func (c *call) run(ctx context.Context, comm *ccl.Comm) error {
	d, err := c.check(comm)
	switch {
	case err != nil:
		return c.refuse(ctx, comm, err)
	case c.kind == joined:
		return nil
	case c.kind == barrier:
		return comm.Barrier(ctx)
	case d.class == boolean:
		ctx = ccl.LabelCalls(ctx, d.name)
	}
	if c.tag != 0 {
		ctx = ccl.LabelCalls(ctx, "tag "+strconv.Itoa(c.tag))
	}

	inPlace := c.kind == allReduce || c.kind == reduce || c.kind == broadcast
	dst, direct := c.dst.view()
	if !direct && inPlace {
		dst = c.dst.pack()
	} else if !direct {
		dst = allocate(c.dst.size())
	}
	src, usable := c.src.view()
	if inPlace {
		src = dst
	} else if !usable || !c.mayShare(dst, src, comm.Rank()) {
		src = c.src.pack()
	}

	if c.kind == allReduce || c.kind == reduce || c.kind == reduceScatter {
		err = c.reduce(ctx, comm, d, dst, src)
	} else {
		err = c.move(ctx, comm, ccl.SliceAs(dst, d.ccl), ccl.SliceAs(src, d.ccl))
	}
	if err == nil && !direct && c.writes(comm.Rank()) {
		c.dst.transfer(dst, false)
	}
	return err
}

// writes reports whether the call changes dst on this rank.
func (c *call) writes(rank int) bool {
	switch c.kind {
	case broadcast:
		return rank != c.peer
	case reduce:
		return rank == c.peer
	}
	return true
}

// check finds what ccl cannot see, since it gets each list as one buffer.
func (c *call) check(comm *ccl.Comm) (*dtype, error) {
	if c.kind == refused {
		return nil, errors.New("it was refused")
	}
	for _, list := range []parts{c.dst, c.src} {
		if len(list) > 1 && len(list) != comm.Size() {
			return nil, fmt.Errorf("%w: a list has %d tensors, for %d ranks", ccl.ErrInvalid, len(list), comm.Size())
		}
		if (c.kind == gather || c.kind == scatter) && !list.even() {
			return nil, fmt.Errorf("%w: the tensors of the list must have one size", ccl.ErrInvalid)
		}
	}
	if c.writes(comm.Rank()) && slices.ContainsFunc(c.dst, tensor.expanded) {
		return nil, fmt.Errorf("%w: elements of the output share their memory, as after expand(); clone() it first", ccl.ErrInvalid)
	}
	d, err := oneType(c.dst, c.src)
	if d == nil && err == nil && c.kind > barrier {
		err = fmt.Errorf("%w: there is no tensor", ccl.ErrInvalid)
	}
	return d, err
}

// refuse returns why. A refused collective counts in the sequence, so that the next cannot pair with one that others are in.
func (c *call) refuse(ctx context.Context, comm *ccl.Comm, why error) error {
	if c.kind != send && c.kind != recv {
		_ = comm.Await(ctx, -1) // ccl refuses that root, and counts the call
	}
	return fmt.Errorf("%s: %w", kinds[c.kind], why)
}

// mayShare reports whether ccl takes the two buffers as they lie: apart, or the smaller as this rank's part of the larger.
func (c *call) mayShare(dst, src []byte, rank int) bool {
	offset, shared := overlap(dst, src)
	switch {
	case !shared:
		return true
	case c.kind == allGather || c.kind == gather:
		return c.dst.even() && offset == rank*len(src)
	case c.kind == reduceScatter || c.kind == scatter:
		return c.src.even() && -offset == rank*len(dst)
	}
	return false
}

// move makes a call that computes nothing.
func (c *call) move(ctx context.Context, comm *ccl.Comm, dst, src ccl.Buffer) error {
	switch c.kind {
	case broadcast:
		return comm.Broadcast(ctx, dst, c.peer)
	case allGather:
		if !c.dst.even() {
			return comm.AllGatherV(ctx, dst, src, c.dst.counts())
		}
		return comm.AllGather(ctx, dst, src)
	case gather:
		return comm.Gather(ctx, dst, src, c.peer)
	case scatter:
		return comm.Scatter(ctx, dst, src, c.peer)
	case allToAll:
		return comm.AllToAll(ctx, dst, src)
	case allToAllV:
		return comm.AllToAllV(ctx, dst, src, c.dst.counts(), c.src.counts())
	case send: // on a pair
		return comm.Send(ctx, src, 1-comm.Rank())
	default:
		return comm.Recv(ctx, dst, 1-comm.Rank())
	}
}
