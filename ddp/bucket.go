package ddp

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ccl/ccl"
)

// route is how a bucket is averaged, from best to worst.
type route = uint8

const (
	byAvg  route = iota // the library's own Avg, in steps where all ranks have as many samples; otherwise bySum
	bySum               // each rank multiplies by its share of the samples, and the library sums
	byHost              // the same, for a type that the library can move but not sum: see hostSum
)

// bucket is gradients that travel in one all-reduce.
type bucket struct {
	tensors []int // in descending order, as the backward pass yields them
	wire    ccl.DType
	length  int
	fused   ccl.Buffer // empty if the only gradient is reduced where it lies
	route   route

	missing int // gradients that are not ready, in this step
	work    *ccl.Work
}

// layOut fills one bucket per wire type at a time, from the last tensor to the first, and returns the buckets in the
// order in which a backward pass completes them.
func layOut(params []Param, s settings) []*bucket {
	var buckets []*bucket
	open := map[ccl.DType]*bucket{}
	for i, p := range slices.Backward(params) {
		if !p.trained() {
			continue
		}
		wire := p.Grad.DType()
		if s.bfloat16 && wire.Size() > 2 {
			wire = ccl.BFloat16
		}
		room := s.bucketBytes / wire.Size()
		b := open[wire]
		if b == nil || p.Grad.Len() > room-b.length {
			b = &bucket{wire: wire}
			buckets = append(buckets, b)
			if p.Grad.Len() < room {
				open[wire] = b
			}
		}
		b.tensors = append(b.tensors, i)
		b.length += p.Grad.Len()
	}
	slices.SortFunc(buckets, func(a, b *bucket) int { return cmp.Compare(slices.Min(b.tensors), slices.Min(a.tensors)) })
	return buckets
}

// makeBuckets gives the model its buckets, with memory and a route on which the ranks agree.
func (m *Model) makeBuckets(ctx context.Context, s settings) error {
	m.homes = make([]*bucket, len(m.params))
	if m.comm.Size() == 1 {
		return nil
	}
	m.buckets = layOut(m.params, s)
	mine := make([]route, len(m.buckets))
	for i, b := range m.buckets {
		if err := m.allocate(b); err != nil {
			release(m.comm)
			return err
		}
		mine[i] = m.bestRoute(m.memory(b))
		for _, tensor := range b.tensors {
			m.homes[tensor] = b
		}
	}
	all := make([]route, len(mine)*m.comm.Size())
	if err := m.comm.AllGather(ctx, ccl.Slice(all), ccl.Slice(mine)); err != nil {
		return err
	}
	for i, r := range all {
		b := m.buckets[i%len(mine)]
		b.route = max(b.route, r)
	}
	// Those that need the host cannot run in the background, so they must not hold up those that can.
	slices.SortStableFunc(m.buckets, func(a, b *bucket) int { return cmp.Compare(max(a.route, bySum), max(b.route, bySum)) })
	return nil
}

// allocate puts b where copies to it are cheap: on the device if a gradient is there, and otherwise on the host, from
// where a vendor's backend stages it in one go. The fake's device is the host, and other ranks can read its memory.
func (m *Model) allocate(b *bucket) (err error) {
	switch {
	case len(b.tensors) == 1 && m.params[b.tensors[0]].Grad.DType() == b.wire:
	case m.comm.Backend() == "fake" || slices.ContainsFunc(b.tensors, func(i int) bool { return m.params[i].Grad.Addr() != 0 }):
		b.fused, err = m.comm.Alloc(b.length, b.wire)
	default:
		b.fused = ccl.SliceAs(alignedBytes(b.length*b.wire.Size()), b.wire)
	}
	return err
}

// memory returns what b's all-reduce works on.
func (m *Model) memory(b *bucket) ccl.Buffer {
	if b.fused.Len() == 0 {
		return m.params[b.tensors[0]].Grad
	}
	return b.fused
}

// bestRoute leaves out an Avg that is not native, since that would widen 16-bit floats on the wire.
func (m *Model) bestRoute(memory ccl.Buffer) route {
	check := func(op ccl.ReduceOp) (ccl.Verdict, error) {
		defer m.batch.Reset()
		m.batch.AllReduce(memory, memory, op)
		return m.comm.Check(&m.batch)
	}
	if verdict, err := check(ccl.Sum); verdict == ccl.Unsupported && errors.Is(err, ccl.ErrUnsupported) {
		return byHost
	}
	if verdict, _ := check(ccl.Avg); verdict != ccl.Native { // any refusal comes with a worse verdict
		return bySum
	}
	return byAvg
}

// pack copies b's gradients into it, weighted as this step needs, and returns the reduction that completes them.
func (m *Model) pack(b *bucket) (ccl.ReduceOp, error) {
	op, factor := ccl.Sum, m.step.share
	if b.route == byAvg && m.step.even {
		op, factor = ccl.Avg, 1
	}
	if b.fused.Len() == 0 && factor == 1 {
		return op, nil
	}
	memory, at := m.memory(b), 0
	for _, i := range b.tensors {
		grad := m.params[i].Grad
		if err := m.transfer(memory.Sub(at, at+grad.Len()), grad, factor); err != nil {
			return 0, err
		}
		at += grad.Len()
	}
	return op, nil
}

// unpack copies the result back.
func (m *Model) unpack(b *bucket) error {
	if b.fused.Len() == 0 {
		return nil
	}
	at := 0
	for _, i := range b.tensors {
		grad := m.params[i].Grad
		if err := m.transfer(grad, b.fused.Sub(at, at+grad.Len()), 1); err != nil {
			return err
		}
		at += grad.Len()
	}
	return nil
}

func (m *Model) transfer(dst, src ccl.Buffer, factor float64) error {
	err := m.scratch.transfer(m.step.ctx, m.comm, dst, src, factor)
	if err != nil {
		release(m.comm)
	}
	return err
}
