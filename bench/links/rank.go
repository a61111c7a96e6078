package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/ccl/ccl"
)

// buffers are one rank's. Every element of in is the rank plus 1, and a part is a host's share of a buffer.
type buffers struct{ in, out, inPart, outPart ccl.Buffer }

type call struct {
	name  string
	sizes float64 // what the busiest link must carry in one direction
	do    func(context.Context, *ccl.Comm, buffers) error
	want  func(rank, part int) int // every element in that part of out, or 0 where the call leaves it
}

const sum = hosts * (hosts + 1) / 2

func only(where bool, value int) int {
	if where {
		return value
	}
	return 0
}

var calls = []call{
	{"All-reduce", 1.5,
		func(ctx context.Context, c *ccl.Comm, b buffers) error { return c.AllReduce(ctx, b.out, b.in, ccl.Sum) },
		func(_, _ int) int { return sum }},
	{"Reduce", 1,
		func(ctx context.Context, c *ccl.Comm, b buffers) error { return c.Reduce(ctx, b.out, b.in, ccl.Sum, 0) },
		func(rank, _ int) int { return only(rank == 0, sum) }},
	{"Broadcast", 1,
		func(ctx context.Context, c *ccl.Comm, b buffers) error {
			if c.Rank() == 1 {
				return c.Broadcast(ctx, b.in, 1)
			}
			return c.Broadcast(ctx, b.out, 1)
		},
		func(rank, _ int) int { return only(rank != 1, 2) }},
	{"All-gather", 0.75,
		func(ctx context.Context, c *ccl.Comm, b buffers) error { return c.AllGather(ctx, b.out, b.inPart) },
		func(_, part int) int { return part + 1 }},
	{"Reduce-scatter", 0.75,
		func(ctx context.Context, c *ccl.Comm, b buffers) error {
			return c.ReduceScatter(ctx, b.outPart, b.in, ccl.Sum)
		},
		func(_, part int) int { return only(part == 0, sum) }},
	{"All-to-all", 0.75,
		func(ctx context.Context, c *ccl.Comm, b buffers) error { return c.AllToAll(ctx, b.out, b.in) },
		func(_, part int) int { return part + 1 }},
	{"Gather", 0.75,
		func(ctx context.Context, c *ccl.Comm, b buffers) error { return c.Gather(ctx, b.out, b.inPart, 0) },
		func(rank, part int) int { return only(rank == 0, part+1) }},
	{"Scatter", 0.75,
		func(ctx context.Context, c *ccl.Comm, b buffers) error { return c.Scatter(ctx, b.outPart, b.in, 1) },
		func(_, part int) int { return only(part == 0, 2) }},
	{"Ring of messages", 1,
		func(ctx context.Context, c *ccl.Comm, b buffers) error {
			var ring ccl.Batch
			ring.Send(b.in, (c.Rank()+1)%hosts)
			ring.Recv(b.out, (c.Rank()+hosts-1)%hosts)
			return c.Do(ctx, &ring)
		},
		func(rank, _ int) int { return (rank+hosts-1)%hosts + 1 }},
}

func (c call) check(rank int, out []float32) error {
	size := len(out) / hosts
	for part := range hosts {
		want := float32(c.want(rank, part))
		if i := slices.IndexFunc(out[part*size:][:size], func(v float32) bool { return v != want }); i >= 0 {
			return fmt.Errorf("%s: element %d on rank %d is %v, not %v", c.name, part*size+i, rank, out[part*size+i], want)
		}
	}
	return nil
}

// rank prints the median seconds of each call. A call lasts from the first rank's start to the last rank's end, which the
// hosts can tell since they have one clock.
func (s settings) rank(ctx context.Context) (err error) {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	count := s.mib << 20 / 4
	in, out := slices.Repeat([]float32{float32(c.Rank() + 1)}, count), make([]float32, count)
	b := buffers{ccl.Slice(in), ccl.Slice(out), ccl.Slice(in[:count/hosts]), ccl.Slice(out[:count/hosts])}
	var medians []float64
	for _, call := range s.chosen() {
		var seconds []float64
		for range 1 + s.calls { // the first connects, and opens TCP's windows
			clear(out)
			if err := c.Barrier(ctx); err != nil {
				return err
			}
			span := []int64{-time.Now().UnixNano(), 0}
			if err := call.do(ctx, c, b); err != nil {
				return err
			}
			span[1] = time.Now().UnixNano()
			if err := c.AllReduce(ctx, ccl.Slice(span), ccl.Slice(span), ccl.Max); err != nil {
				return err
			}
			if err := call.check(c.Rank(), out); err != nil {
				return err
			}
			seconds = append(seconds, time.Duration(span[0]+span[1]).Seconds())
		}
		medians = append(medians, slices.Sorted(slices.Values(seconds[1:]))[s.calls/2])
	}
	return json.NewEncoder(os.Stdout).Encode(medians)
}
