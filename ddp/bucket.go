package ddp

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ccl/ccl"
)

// bucket is gradients that travel together. Their elements are numbered as if they lay end to end.
type bucket struct {
	spans  []span // a whole tensor each, in descending order, as the backward pass yields them
	length int

	averaged *carrier // for a step in which all ranks have the same weight; nil if the product has no Avg
	weighted *carrier // for any other: each rank multiplies by its share of the samples, and they sum

	// For Update.
	cut         []int  // rank r owns the elements from cut[r] up to cut[r+1]
	owned       []span // this rank's
	valueCounts []int  // by rank, the bytes of the values that it owns

	missing int // gradients that are not ready, in this step
	work    *ccl.Work
}

// span is the elements of a tensor from index from up to index to. In its bucket, they start at index at.
type span struct{ tensor, from, to, at int }

func (s span) len() int { return s.to - s.from }

// carrier is the form in which a bucket travels.
type carrier struct {
	wire     ccl.DType
	converts bool       // some gradient has another type
	fused    ccl.Buffer // made on first use; empty while the gradients are reduced where they lie
}

// wireTypes returns the types in which gradients of type t are averaged, and in which they are weighted and summed.
// A narrow type would round each rank's weighted gradient before the sum, and a small one to zero. So would NCCL's Avg,
// which divides first, in any type with less range than float32.
func (s settings) wireTypes(t ccl.DType) (averaged, weighted ccl.DType) {
	switch {
	case s.bfloat16 && (t.Size() > 2 || t == ccl.BFloat16):
		return ccl.BFloat16, ccl.BFloat16
	case t == ccl.BFloat16:
		return t, ccl.Float32
	case t.Size() <= 2:
		return ccl.Float32, ccl.Float32
	}
	return t, t
}

// layOut fills one bucket per wire type at a time, from the last tensor to the first, and returns the buckets in the
// order in which a backward pass completes them. A gradient of aloneFrom bytes or more has a bucket to itself.
func layOut(params []Param, s settings, aloneFrom int) []*bucket {
	var buckets []*bucket
	open := map[ccl.DType]*bucket{}
	for i, p := range slices.Backward(params) {
		if !p.trained() {
			continue
		}
		wire, weighted := s.wireTypes(p.Grad.DType())
		room := s.bucketBytes / wire.Size()
		b, alone := open[wire], p.Grad.Len() >= min(room, aloneFrom/wire.Size())
		if b == nil || alone || p.Grad.Len() > room-b.length {
			b = &bucket{averaged: &carrier{wire: wire}}
			if b.weighted = b.averaged; weighted != wire {
				b.weighted = &carrier{wire: weighted, converts: true}
			}
			buckets = append(buckets, b)
			if !alone {
				open[wire] = b
			}
		}
		b.averaged.converts = b.averaged.converts || p.Grad.DType() != wire
		b.spans = append(b.spans, span{tensor: i, to: p.Grad.Len(), at: b.length})
		b.length += p.Grad.Len()
	}
	first := func(b *bucket) int { return b.spans[len(b.spans)-1].tensor }
	slices.SortFunc(buckets, func(a, b *bucket) int { return cmp.Compare(first(b), first(a)) })
	return buckets
}

// makeBuckets fails if the policy would refuse every step.
func (m *Model) makeBuckets(s settings) error {
	m.buckets, m.sharded = layOut(m.params, s, s.bucketBytes), layOut(m.params, s, m.aloneInUpdate(s))
	for _, b := range slices.Concat(m.buckets, m.sharded) {
		if verdict, _ := m.check(b.averaged.wire, ccl.Avg); verdict != ccl.Native { // a composed Avg would pass through the host
			b.averaged = nil
			if _, err := m.check(b.weighted.wire, ccl.Sum); err != nil {
				return err
			}
		}
	}
	m.homes = make([]*bucket, len(m.params))
	for _, b := range m.buckets {
		for _, s := range b.spans {
			m.homes[s.tensor] = b
		}
	}
	m.cutBuckets()
	return nil
}

// aloneInUpdate returns the bytes from which Update does not fuse a tensor. Fusing costs it copies of the values as
// well as the gradients, and in shared memory a call costs less than those once each rank has 64 KiB of it.
func (m *Model) aloneInUpdate(s settings) int {
	if m.comm.Transport() != "shared memory" {
		return s.bucketBytes
	}
	return m.comm.Size() * 64 << 10
}

// check judges an all-reduce. All ranks get the same answer, as they agreed on the rules when they joined.
func (m *Model) check(t ccl.DType, op ccl.ReduceOp) (ccl.Verdict, error) {
	defer m.batch.Reset()
	element := hostMemory(1, t)
	m.batch.AllReduce(element, element, op)
	return m.comm.Check(&m.batch)
}

// route says how b travels in this step, and by what this rank first multiplies its gradients.
func (m *Model) route(b *bucket) (c *carrier, op ccl.ReduceOp, factor float64) {
	if b.averaged != nil && m.step.even {
		return b.averaged, ccl.Avg, 1
	}
	return b.weighted, ccl.Sum, m.step.share
}

// provide makes the memory that this step's buckets need, before any of them is under way.
func (m *Model) provide() (err error) {
	for _, b := range m.step.buckets {
		c, _, _ := m.route(b)
		if c.fused.Len() > 0 || !c.converts && (len(b.spans) == 1 || m.stream != nil) {
			continue
		}
		onDevice := slices.ContainsFunc(b.spans, func(s span) bool { return m.params[s.tensor].Grad.Addr() != 0 })
		if c.fused, err = m.allocate(b.length, c.wire, onDevice); err != nil {
			return err
		}
	}
	return nil
}

// allocate returns memory to which copies are cheap: on the device if their source is there, and otherwise on the host,
// from where a vendor's backend stages it in one go. Without an accelerator, Alloc gives host memory that other ranks can read.
func (m *Model) allocate(n int, t ccl.DType, onDevice bool) (ccl.Buffer, error) {
	if m.comm.HasAccelerator() && !onDevice {
		return hostMemory(n, t), nil
	}
	memory, err := m.comm.Alloc(n, t)
	return memory, m.abortOn(err)
}

// release frees all that allocate has returned.
func (m *Model) release() (failed error) {
	free := func(memory *ccl.Buffer) {
		if memory.Addr() != 0 {
			if err := m.comm.Free(*memory); !errors.Is(err, ccl.ErrAborted) { // a closed communicator has seen to it
				failed = errors.Join(failed, err)
			}
		}
		*memory = ccl.Buffer{}
	}
	for _, b := range slices.Concat(m.buckets, m.sharded) {
		if free(&b.weighted.fused); b.averaged != nil {
			free(&b.averaged.fused)
		}
	}
	free(&m.fusedValues)
	free(&m.zeros)
	return failed
}

// pack weights b's gradients as this step needs, fuses them, and fills the model's batch with their reduction.
func (m *Model) pack(b *bucket) error {
	if err := m.mergeAccumulated(b); err != nil {
		return err
	}
	c, op, factor := m.route(b)
	for _, s := range b.spans {
		grad := m.params[s.tensor].Grad
		var err error
		switch {
		case c.fused.Len() > 0:
			err = m.transfer(c.fused.Sub(s.at, s.at+s.len()), grad, factor)
		case factor != 1:
			err = m.transfer(grad, grad, factor)
		}
		if err != nil {
			return err
		}
		if c.fused.Len() == 0 {
			m.addReduction(b, grad, s.at, op)
		}
	}
	if c.fused.Len() > 0 {
		m.addReduction(b, c.fused, 0, op)
	}
	return nil
}

// addReduction adds that of memory, which holds the elements of b from index at.
func (m *Model) addReduction(b *bucket, memory ccl.Buffer, at int, op ccl.ReduceOp) {
	if m.step.call != callUpdate {
		m.batch.AllReduce(memory, memory, op)
		return
	}
	counts := m.countsWithin(b, at, at+memory.Len())
	if mine, equal := m.ownPart(memory, counts); equal {
		m.batch.ReduceScatter(mine, memory, op)
	} else {
		m.batch.ReduceScatterV(mine, memory, counts, op)
	}
}

// unpack copies the result back.
func (m *Model) unpack(b *bucket) error {
	c, _, _ := m.route(b)
	if c.fused.Len() == 0 {
		return nil
	}
	spans := b.spans
	if m.step.call == callUpdate {
		spans = b.owned
	}
	for _, s := range spans {
		if err := m.transfer(m.params[s.tensor].Grad.Sub(s.from, s.to), c.fused.Sub(s.at, s.at+s.len()), 1); err != nil {
			return err
		}
	}
	return nil
}

// transfer sets dst to factor times src, as part of a step.
func (m *Model) transfer(dst, src ccl.Buffer, factor float64) error {
	if m.stream != nil {
		return m.abortOn(m.scaleOnStream(dst, src, factor))
	}
	return m.abortOn(m.scratch.transfer(m.step.ctx, m.comm, dst, src, factor))
}

// abortOn releases the other ranks after a failure that only this one knows of.
func (m *Model) abortOn(err error) error {
	if err != nil {
		m.comm.Abort(err)
	}
	return err
}
