//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"fmt"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
)

// minScratch is the least scratch memory. It holds the two addresses that stand for empty buffers.
const minScratch = 64 << 10

// program is a list of operations as calls into HCCL. Its lists are used again for each batch.
type program struct {
	device *device
	rank   int
	// sorts is true if HcclBatchSendRecv may reorder the messages for one peer.
	// On the 950 it sorts them by falling count, then type (CANN 9.0 to 9.2).
	sorts bool

	steps []C.cann_step
	words []C.uint64_t
	items []C.cann_item

	// links is true if a call is not familiar, or has lists of counts: HCCL may consult the peers in any such call.
	links    bool
	familiar map[shape]bool // the calls that have been made

	messages []message
	latest   map[channel]message

	// scratch is shared by all batches, as they run one after another.
	scratch scratch.Device
}

func (p *program) translate(ops []hal.Op) error {
	p.steps, p.words, p.items, p.links = p.steps[:0], p.words[:0], p.items[:0], false
	if len(p.familiar) > maxFamiliar {
		clear(p.familiar)
	}
	n := call.Messages(ops)
	if n > 0 {
		if err := p.addMessages(ops[:n]); err != nil {
			return err
		}
	}
	for i := n; i < len(ops); i++ {
		if err := p.addCollective(&ops[i]); err != nil {
			return err
		}
	}
	return nil
}

var calls = map[hal.Kind]C.int32_t{
	hal.AllReduce: C.CANN_ALL_REDUCE, hal.Reduce: C.CANN_REDUCE, hal.Broadcast: C.CANN_BROADCAST,
	hal.AllGather: C.CANN_ALL_GATHER, hal.AllGatherV: C.CANN_ALL_GATHER_V,
	hal.ReduceScatter: C.CANN_REDUCE_SCATTER, hal.ReduceScatterV: C.CANN_REDUCE_SCATTER_V, hal.Scatter: C.CANN_SCATTER,
	hal.AllToAll: C.CANN_ALL_TO_ALL, hal.AllToAllV: C.CANN_ALL_TO_ALL_V, hal.AllToAllVC: C.CANN_ALL_TO_ALL_VC,
}

func refuse(op *hal.Op) error {
	return fmt.Errorf("%w: HCCL has no %v of %v with %v", hal.ErrUnsupported, op.Kind, op.DType, op.Reduce)
}

// newStep translates op's enumerations and buffers.
func newStep(op *hal.Op) (C.cann_step, error) {
	kind, ok := calls[op.Kind]
	dtype, typed := cann.DataType(op.DType)
	reduce, reduces := cann.ReduceOp(op.Reduce)
	if !ok || !typed && (op.DType != 0 || op.Src.Size+op.Dst.Size > 0) || op.Kind.Reduces() && !reduces {
		return C.cann_step{}, refuse(op)
	}
	return C.cann_step{
		call: kind, dtype: C.int32_t(dtype), op: C.int32_t(reduce), root: C.uint32_t(op.Peer), count: C.uint64_t(op.Count),
		src: C.cann_address(op.Src.Addr), dst: C.cann_address(op.Dst.Addr),
	}, nil
}

func (p *program) addCollective(op *hal.Op) error {
	if op.Kind == hal.Barrier {
		return p.addBarrier()
	}
	s, err := newStep(op)
	if err != nil || op.Count == 0 && op.Kind != hal.AllToAllV {
		return err
	}
	s.first = C.uint64_t(len(p.words))
	switch op.Kind {
	case hal.Reduce:
		if p.rank != op.Peer {
			// HCCL wants somewhere to receive on every rank, and does not promise to leave it unwritten.
			s.dst, err = p.reserve(op.Src.Size)
		}
		p.add(s)
		return err
	case hal.AllGatherV:
		s.count = C.uint64_t(op.DstCounts[p.rank])
		p.addCounts(op.DstCounts)
	case hal.ReduceScatterV:
		s.count = C.uint64_t(op.SrcCounts[p.rank])
		p.addCounts(op.SrcCounts)
	case hal.AllToAllV:
		p.addCounts(op.SrcCounts)
		p.addCounts(op.DstCounts)
	case hal.AllToAllVC:
		p.addWords(op.Matrix)
	}
	if op.Src.Size == 0 || op.Dst.Size == 0 {
		// Releases differ on where a null pointer may stand for an empty buffer, so none does.
		spare, err := p.reserve(minScratch)
		if err != nil {
			return err
		}
		if op.Src.Size == 0 {
			s.src = spare
		}
		if op.Dst.Size == 0 {
			s.dst = spare + minScratch/2
		}
	}
	p.add(s)
	return nil
}

// addBarrier adds a small all-reduce. HcclBarrier is one too, but in some modes it ignores HCCL_EXEC_TIMEOUT.
func (p *program) addBarrier() error {
	spare, err := p.reserve(minScratch)
	if err != nil {
		return err
	}
	memory := hal.Mem{Addr: uintptr(spare), Size: 32}
	return p.addCollective(&hal.Op{Kind: hal.AllReduce, DType: hal.Int32, Reduce: hal.Max, Count: 8, Dst: memory, Src: memory})
}

func (p *program) add(s C.cann_step) {
	p.steps = append(p.steps, s)
	if int(s.first) == len(p.words) { // it has no lists
		p.note(shape{s.count, s.call, s.dtype, s.op, s.root, s.src == s.dst})
	}
}

// A shape is a call in as much detail as may decide which peers HCCL connects to.
type shape struct {
	count           C.uint64_t
	call, dtype, op C.int32_t
	peer            C.uint32_t
	inPlace         bool
}

const maxFamiliar = 4096

// note makes a call familiar before it is made, as a batch that fails is the communicator's last.
func (p *program) note(s shape) {
	if !p.familiar[s] {
		p.familiar[s], p.links = true, true
	}
}

func (p *program) addWords(values []int) {
	p.links = true
	for _, v := range values {
		p.words = append(p.words, C.uint64_t(v))
	}
}

// addCounts lists counts, and then the offsets of parts that are packed.
func (p *program) addCounts(counts []int) {
	p.addWords(counts)
	offset := 0
	for _, count := range counts {
		p.words = append(p.words, C.uint64_t(offset))
		offset += count
	}
}

// reserve returns at least size bytes of scratch memory.
func (p *program) reserve(size int) (C.cann_address, error) {
	memory, err := p.scratch.Take(p.device, max(size, minScratch))
	return C.cann_address(memory.Addr), err
}
