package mixed

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// workspace returns size bytes in which to lay out one call within the group: on the device, unless the host has to
// compute on them or the group has no other rank.
func (c *conn) workspace(size int, onHost bool) (hal.Mem, error) {
	if c.device == nil || onHost || len(c.members()) == 1 {
		return hal.HostMem(c.host.Take(size)), nil
	}
	if c.packed.Size < size {
		if err := c.freePacked(); err != nil {
			return hal.Mem{}, err
		}
		addr, err := c.device.Alloc(2 * size)
		if err != nil {
			return hal.Mem{}, err
		}
		c.packed = hal.Mem{Addr: addr, Size: 2 * size}
	}
	return c.packed.Slice(0, size), nil
}

func (c *conn) freePacked() error {
	addr := c.packed.Addr
	if c.packed = (hal.Mem{}); addr == 0 {
		return nil
	}
	return c.device.Free(addr)
}

func (c *conn) widens() bool { return wireType(&c.op) != c.op.DType }

// load copies src, which is of the call's type, to dst, which is of its wire type.
func (c *conn) load(ctx context.Context, dst, src hal.Mem) error {
	if !c.widens() || src.Size == 0 {
		return c.copier.Copy(ctx, dst, src)
	}
	narrow := c.spare.Take(src.Size)
	if err := c.copier.Copy(ctx, hal.HostMem(narrow), src); err != nil {
		return err
	}
	kernel.Widen(c.op.DType, dst.Bytes(), narrow)
	return nil
}

// reduceScatter leaves in dst this rank's block of the group's reduction of src. Both are of the wire type.
func (c *conn) reduceScatter(ctx context.Context, dst, src hal.Mem) error {
	if len(c.members()) == 1 {
		return c.copier.Copy(ctx, dst, src)
	}
	t := wireType(&c.op)
	return c.inGroup(ctx, hal.Op{Kind: hal.ReduceScatter, DType: t, Reduce: partialOp(&c.op), Count: dst.Size / t.Size(), Dst: dst, Src: src})
}

// allGather leaves in dst the src of each rank of the group.
func (c *conn) allGather(ctx context.Context, dst, src hal.Mem) error {
	if len(c.members()) == 1 {
		return c.copier.Copy(ctx, dst, src)
	}
	t := c.op.DType
	return c.inGroup(ctx, hal.Op{Kind: hal.AllGather, DType: t, Count: src.Size / t.Size(), Dst: dst, Src: src})
}

// fold reduces the groups' partial results, in group order, to the call's type. It may overwrite the first of them.
func (c *conn) fold(dst []byte, partials [][]byte) {
	switch ranks := len(c.groupOf); {
	case len(dst) == 0:
	case c.widens():
		kernel.Reduce(hal.Float32, hal.Avg, partials[0], partials, ranks)
		kernel.Narrow(c.op.DType, dst, partials[0])
	default:
		kernel.Reduce(c.op.DType, c.op.Reduce, dst, partials, ranks)
	}
}
