package ddp

import (
	"cmp"
	"slices"

	"github.com/ccl/ccl"
)

// bucket is gradients that travel in one all-reduce.
type bucket struct {
	tensors []int // in descending order, as the backward pass yields them
	wire    ccl.DType
	length  int
	fused   ccl.Buffer // empty if the only gradient is reduced where it lies
	hasAvg  bool       // otherwise, and in an uneven step, each rank multiplies by its share of the samples and they sum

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

// makeBuckets gives the model its buckets and their memory.
func (m *Model) makeBuckets(s settings) error {
	m.homes = make([]*bucket, len(m.params))
	if m.comm.Size() == 1 {
		return nil
	}
	m.buckets = layOut(m.params, s)
	for _, b := range m.buckets {
		if err := m.allocate(b); err != nil {
			m.comm.Abort(err)
			return err
		}
		b.hasAvg = m.hasAvg(m.memory(b))
		for _, tensor := range b.tensors {
			m.homes[tensor] = b
		}
	}
	return nil
}

// allocate puts b where copies to it are cheap: on the device if a gradient is there, and otherwise on the host, from
// where a vendor's backend stages it in one go. Without an accelerator, Alloc gives host memory that other ranks can read.
func (m *Model) allocate(b *bucket) (err error) {
	switch {
	case len(b.tensors) == 1 && m.params[b.tensors[0]].Grad.DType() == b.wire:
	case !m.comm.HasAccelerator() || slices.ContainsFunc(b.tensors, func(i int) bool { return m.params[i].Grad.Addr() != 0 }):
		b.fused, err = m.comm.Alloc(b.length, b.wire)
	default:
		b.fused = hostBuffer(make([]float64, (b.length*b.wire.Size()+7)/8), b.length, b.wire)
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

// hasAvg leaves out an Avg that is not native, since that would widen 16-bit floats on the wire. All ranks get the
// same answer, as they agreed on the rules when they joined.
func (m *Model) hasAvg(memory ccl.Buffer) bool {
	defer m.batch.Reset()
	m.batch.AllReduce(memory, memory, ccl.Avg)
	verdict, _ := m.comm.Check(&m.batch) // any refusal comes with a worse verdict
	return verdict == ccl.Native
}

// pack copies b's gradients into it, weighted as this step needs, and returns the reduction that completes them.
func (m *Model) pack(b *bucket) (ccl.ReduceOp, error) {
	op, factor := ccl.Sum, m.step.share
	if b.hasAvg && m.step.even {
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
		m.comm.Abort(err)
	}
	return err
}
