//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/hal"
)

// A message is a send or receive, and which of the batch's calls of HcclBatchSendRecv carries it.
type message struct {
	item  C.cann_item
	round int
}

// A channel is one direction between this rank and a peer.
type channel struct {
	kind C.int
	peer C.uint32_t
}

// addMessages adds sends and receives as one HcclBatchSendRecv.
//
// HCCL runs the sends one at a time, and beside them the receives, both by rising distance from receiver to sender.
// All ranks share that order, so batches that are running at the same time cannot wait for each other in a cycle.
//
// Where HCCL also sorts a channel's messages, they could meet the wrong ones of a peer that divides its own into
// batches differently. So there a message that would overtake the one before it waits for a further call. Its round
// depends only on its channel's messages, so both ends choose the same, and the order is still one that all share.
// The first round names every peer, so no later one waits for a link.
func (p *program) addMessages(ops []hal.Op) error {
	if p.latest == nil {
		p.latest = map[channel]message{}
	}
	clear(p.latest)
	p.messages = p.messages[:0]
	rounds := 0
	for i := range ops {
		op := &ops[i]
		if op.Count == 0 { // lengths are exact, so the peer leaves out an empty one too
			continue
		}
		dtype, ok := cann.DataType(op.DType)
		if !ok {
			return refuse(op)
		}
		m := message{item: C.cann_item{
			kind: C.CANN_ITEM_SEND, buffer: C.cann_address(op.Src.Addr),
			count: C.uint64_t(op.Count), dtype: C.int(dtype), peer: C.uint32_t(op.Peer),
		}}
		if op.Kind == hal.Recv {
			m.item.kind, m.item.buffer = C.CANN_ITEM_RECV, C.cann_address(op.Dst.Addr)
		}
		if p.sorts {
			key := channel{m.item.kind, m.item.peer}
			if before, ok := p.latest[key]; ok {
				if m.round = before.round; overtakes(m.item, before.item) {
					m.round++
				}
			}
			p.latest[key] = m
		}
		rounds = max(rounds, m.round+1)
		p.messages = append(p.messages, m)
		p.note(shape{call: C.CANN_MESSAGES, op: m.item.kind, peer: m.item.peer})
	}
	for round := range rounds {
		first := len(p.items)
		for _, m := range p.messages {
			if m.round == round {
				p.items = append(p.items, m.item)
			}
		}
		p.steps = append(p.steps, C.cann_step{
			call: C.CANN_MESSAGES, first: C.uint64_t(first), count: C.uint64_t(len(p.items) - first),
		})
	}
	return nil
}

func overtakes(a, b C.cann_item) bool {
	return a.count > b.count || a.count == b.count && a.dtype > b.dtype
}
