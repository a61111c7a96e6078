package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ccl/ccl"
)

// This file times ccl by the method of peers/mpi_bench.c, with the default settings.

const (
	batches   = 7
	batchTime = 30 * time.Millisecond
)

// timing is one collective of one size on one rank, out of place.
type timing struct {
	c           *ccl.Comm
	collective  string
	count, part int // elements in the larger buffer, and in one rank's share
	in, out     ccl.Buffer
}

// value is element i of rank r's input: a small integer, so that sums are exact.
func value(r, i int) float32 { return float32(1 + (i+31*r)%1021) }

func (t *timing) expected(i int) float32 {
	total := func(i int) (sum float32) {
		for r := range t.c.Size() {
			sum += value(r, i)
		}
		return sum
	}
	switch me := t.c.Rank(); t.collective {
	case "allreduce":
		return total(i)
	case "allgather":
		return value(i/t.part, i%t.part)
	case "reducescatter":
		return total(me*t.part + i)
	case "broadcast":
		return value(0, i)
	case "copy":
		return value(me, i)
	case "pingpong", "sendrecv": // two ranks
		return value(1-me, i)
	default:
		return value(i/t.part, me*t.part+i%t.part)
	}
}

// repeat makes the call n times.
func (t *timing) repeat(ctx context.Context, n int) (err error) {
	c, in, out := t.c, t.in, t.out
	var exchange ccl.Batch
	exchange.Send(in, 1-c.Rank())
	exchange.Recv(out, 1-c.Rank())
	for ; n > 0 && err == nil; n-- {
		switch t.collective {
		case "allreduce":
			err = c.AllReduce(ctx, out, in, ccl.Sum)
		case "allgather":
			err = c.AllGather(ctx, out, in)
		case "reducescatter":
			err = c.ReduceScatter(ctx, out, in, ccl.Sum)
		case "alltoall":
			err = c.AllToAll(ctx, out, in)
		case "sendrecv":
			err = c.Do(ctx, &exchange)
		case "pingpong":
			if c.Rank() == 0 {
				if err = c.Send(ctx, in, 1); err == nil {
					err = c.Recv(ctx, out, 1)
				}
			} else if err = c.Recv(ctx, out, 0); err == nil {
				err = c.Send(ctx, in, 0)
			}
		case "copy":
			err = c.Copy(ctx, out, in)
		case "broadcast": // as for MPI, the root also fills its own output
			if c.Rank() != 0 {
				err = c.Broadcast(ctx, out, 0)
			} else if err = c.Broadcast(ctx, in, 0); err == nil {
				err = c.Copy(ctx, out, in)
			}
		default:
			err = fmt.Errorf("unknown collective %q", t.collective)
		}
	}
	return err
}

// batch returns the slowest rank's time for n calls.
func (t *timing) batch(ctx context.Context, n int) (time.Duration, error) {
	if err := t.c.Barrier(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	if err := t.repeat(ctx, n); err != nil {
		return 0, err
	}
	took := []time.Duration{time.Since(start)}
	b := ccl.SliceAs(took, ccl.Int64)
	err := t.c.AllReduce(ctx, b, b, ccl.Max)
	return took[0], err
}

// median warms up while sizing the batches, clears the output, and returns the median batch's microseconds per call.
func (t *timing) median(ctx context.Context) (float64, error) {
	if err := t.repeat(ctx, 1); err != nil {
		return 0, err
	}
	var took time.Duration
	n := 1
	for ; ; n *= 2 {
		var err error
		if took, err = t.batch(ctx, n); err != nil {
			return 0, err
		} else if took >= batchTime/2 {
			break
		}
	}
	n = int(batchTime*time.Duration(n)/took) + 1
	if err := t.c.Copy(ctx, t.out, ccl.SliceAs(make([]uint32, t.out.Len()*t.out.DType().Size()/4), t.out.DType())); err != nil {
		return 0, err
	}
	var times []float64
	for range batches {
		took, err := t.batch(ctx, n)
		if err != nil {
			return 0, err
		}
		times = append(times, took.Seconds()*1e6/float64(n))
	}
	return median(times), nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// The bits of 1 and 2 in the half types, twice over.
var halves = map[ccl.DType][2]uint32{ccl.Float16: {0x3c003c00, 0x40004000}, ccl.BFloat16: {0x3f803f80, 0x40004000}}

// timeOurs returns the microseconds of one call on size bytes, having checked its result.
func timeOurs(ctx context.Context, c *ccl.Comm, s subject, size int) (micros float64, err error) {
	t := timing{c: c, collective: s.Collective, count: (size + 3) / 4}
	t.part = (t.count + c.Size() - 1) / c.Size()
	inputs, outputs := t.count, t.count
	switch whole := t.part * c.Size(); s.Collective {
	case "allgather":
		inputs, outputs = t.part, whole
	case "reducescatter":
		inputs, outputs = whole, t.part
	case "alltoall":
		inputs, outputs = whole, whole
	}
	const page = 1024 // as for the peers, no two buffers share one
	in, out := make([]float32, inputs, max(inputs, page)), make([]float32, outputs, max(outputs, page))
	input, expected := func(i int) float32 { return value(c.Rank(), i) }, t.expected
	if bits, half := halves[s.DType]; half { // two ranks
		input = func(int) float32 { return math.Float32frombits(bits[0]) }
		expected = func(int) float32 { return math.Float32frombits(bits[1]) }
	}
	for i := range in {
		in[i] = input(i)
	}
	hostIn, hostOut := ccl.SliceAs(in, s.DType), ccl.SliceAs(out, s.DType)
	t.in, t.out = hostIn, hostOut
	if s.Way == onAlloc {
		for _, b := range []*ccl.Buffer{&t.in, &t.out} {
			if *b, err = c.Alloc(b.Len(), s.DType); err != nil {
				return 0, err
			}
			defer func() { err = errors.Join(err, c.Free(*b)) }()
		}
		if err := c.Copy(ctx, t.in, hostIn); err != nil {
			return 0, err
		}
	}

	if micros, err = t.median(ctx); err == nil {
		err = c.Copy(ctx, hostOut, t.out)
	}
	for i := 0; i < len(out) && err == nil; i++ {
		if out[i] != expected(i) {
			err = fmt.Errorf("%v of %d bytes: wrong result at element %d", s, size, i)
		}
	}
	return micros, err
}
