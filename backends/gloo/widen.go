//go:build gloo && cgo

package gloo

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/kernel"
)

// wideWindow is the bytes of partial results in one call of Gloo.
const wideWindow = 8 << 20

// widens reports whether op's partial results would overflow or be rounded in its own type.
func widens(op *hal.Op) bool {
	return op.Kind.Reduces() && call.PartialOf(op.DType, op.Reduce).Widening > 1
}

// runWidened has Gloo do an AllReduce or Reduce in float32, a window at a time, and rounds each result once.
func (c *conn) runWidened(ctx context.Context, op *hal.Op) error {
	p := call.PartialOf(op.DType, op.Reduce)
	step := wideWindow / p.Widening
	for at := 0; at < op.Src.Size; at += step {
		src, dst := call.Clip(op.Src, at, at+step), call.Clip(op.Dst, at, at+step)
		wide := c.wide.Take(src.Size * p.Widening)
		kernel.Widen(op.DType, wide, src.Bytes())
		sub := [1]hal.Op{{Kind: op.Kind, DType: p.Type, Reduce: op.Reduce, Peer: op.Peer, Src: hal.HostMem(wide)}}
		if dst.Size > 0 {
			sub[0].Dst = sub[0].Src
		}
		if err := c.runBatch(ctx, sub[:]); err != nil {
			return err
		}
		if dst.Size > 0 {
			kernel.Narrow(op.DType, dst.Bytes(), wide)
		}
	}
	return nil
}
