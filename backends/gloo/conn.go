//go:build gloo && cgo

package gloo

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
)

// What Gloo has. Its side counts from 1, so zero is what it lacks.
var (
	kinds = [256]C.cg_kind{
		hal.AllReduce: C.CG_ALLREDUCE, hal.Reduce: C.CG_REDUCE, hal.Broadcast: C.CG_BROADCAST,
		hal.AllGather: C.CG_ALLGATHER, hal.AllGatherV: C.CG_ALLGATHERV, hal.Gather: C.CG_GATHER,
		hal.Scatter: C.CG_SCATTER, hal.AllToAll: C.CG_ALLTOALL, hal.AllToAllV: C.CG_ALLTOALLV,
		hal.Send: C.CG_SEND, hal.Recv: C.CG_RECV, hal.Barrier: C.CG_BARRIER,
	}
	dtypes = [256]C.cg_type{
		hal.Int8: C.CG_INT8, hal.Int16: C.CG_INT16, hal.Int32: C.CG_INT32, hal.Int64: C.CG_INT64,
		hal.Uint8: C.CG_UINT8, hal.Uint16: C.CG_UINT16, hal.Uint32: C.CG_UINT32, hal.Uint64: C.CG_UINT64,
		hal.Float16: C.CG_FLOAT16, hal.Float32: C.CG_FLOAT32, hal.Float64: C.CG_FLOAT64,
	}
	reductions = [256]C.cg_reduction{hal.Sum: C.CG_SUM, hal.Prod: C.CG_PROD, hal.Max: C.CG_MAX, hal.Min: C.CG_MIN}
)

// conn implements hal.Conn. Submit does all the work.
type conn struct {
	handle   *C.cg_conn
	features hal.Features
	watch    watch
	relays   []*relay
	addrs    map[int]net.Addr // of the peers
	wide     scratch.Host     // for runWidened

	// The running batch.
	ops     []C.cg_op
	parts   []C.size_t
	pinner  runtime.Pinner
	failure C.cg_error
}

func (c *conn) Features() hal.Features { return c.features }

func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	return k == hal.Barrier || kinds[k] != 0 && dtypes[t] != 0 && (!k.Reduces() || reductions[r] != 0)
}

func (c *conn) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	first := 0
	for i := range ops {
		if !widens(&ops[i]) {
			continue
		}
		if err := c.runBatch(ctx, ops[first:i]); err != nil {
			return 0, err
		}
		if err := c.runWidened(ctx, &ops[i]); err != nil {
			return 0, err
		}
		first = i + 1
	}
	return 0, c.runBatch(ctx, ops[first:])
}

// runBatch runs ops as they are, in one call of Gloo.
func (c *conn) runBatch(ctx context.Context, ops []hal.Op) error {
	if len(ops) == 0 {
		return ctx.Err()
	}
	defer c.pinner.Unpin()
	c.ops, c.parts = c.ops[:0], c.parts[:0]
	for i := range ops {
		op := &ops[i]
		c.ops = append(c.ops, C.cg_op{
			kind: kinds[op.Kind], dtype: dtypes[op.DType], reduction: reductions[op.Reduce], peer: C.int(op.Peer),
			dst: c.lend(op.Dst, op.DstCounts, op.DType), src: c.lend(op.Src, op.SrcCounts, op.DType),
		})
	}
	err := c.run(ctx)
	for i := 0; err == nil && i < len(c.relays); i++ {
		err = c.relays[i].flush(ctx)
	}
	return err
}

// lend pins m for the running batch, and lists the bytes in each of its parts.
func (c *conn) lend(m hal.Mem, counts []int, t hal.DType) C.cg_mem {
	lent := C.cg_mem{size: C.size_t(m.Size), parts: C.size_t(len(c.parts))}
	if m.Size > 0 {
		c.pinner.Pin(m.Ptr)
		lent.at = C.uintptr_t(uintptr(m.Ptr))
	}
	for _, count := range counts {
		c.parts = append(c.parts, C.size_t(count*t.Size()))
	}
	return lent
}

// run passes the listed batch to Gloo.
func (c *conn) run(ctx context.Context) error {
	var status C.cg_status
	c.watch.begin(ctx)
	if ctx.Err() == nil {
		status = C.cg_run(c.handle, &c.ops[0], C.size_t(len(c.ops)), unsafe.SliceData(c.parts), &c.failure)
	}
	c.watch.end()
	if err := ctx.Err(); err != nil {
		return err // even if the call completed, since no other will
	}
	if status == C.CG_OK {
		return nil
	}
	text := C.GoString(&c.failure.text[0])
	if status == C.CG_LOST {
		peer := int(c.failure.peer)
		return hal.Lost(ctx, peer, &net.OpError{Op: name, Addr: c.addrs[peer], Err: errors.New(text)})
	}
	return fmt.Errorf("%w: Gloo threw: %s", hal.ErrBackend, text)
}

func (c *conn) Wait(context.Context, hal.Ticket) error { return nil }

func (c *conn) Close() error {
	if c.handle != nil {
		c.watch.forget()
		C.cg_close(c.handle)
		c.handle = nil
	}
	for _, r := range c.relays {
		r.close()
	}
	c.relays = nil
	return nil
}
