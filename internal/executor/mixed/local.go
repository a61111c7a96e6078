package mixed

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
)

// workspace returns size bytes in which to lay out one call within the group: on the device, unless the host has to
// compute on them or the group has no other rank.
func (r *Runner) workspace(size int, onHost bool) (hal.Mem, error) {
	if r.device == nil || onHost || len(r.members()) == 1 {
		return hal.HostMem(r.host.Take(size)), nil
	}
	return r.packed.Take(r.device, size)
}

func (r *Runner) widens() bool { return partialOf(&r.op).Widening > 1 }

// load copies src, which is of the call's type, to dst, which holds partial results.
func (r *Runner) load(ctx context.Context, dst, src hal.Mem) error {
	if !r.widens() || src.Size == 0 {
		return r.copier.Copy(ctx, dst, src)
	}
	narrow := r.spare.Take(src.Size)
	if err := r.copier.Copy(ctx, hal.HostMem(narrow), src); err != nil {
		return err
	}
	kernel.ToPartial(r.op.DType, dst.Bytes(), narrow)
	return nil
}

// reduceScatter leaves in dst this rank's block of the group's reduction of src. Both hold partial results.
func (r *Runner) reduceScatter(ctx context.Context, dst, src hal.Mem) error {
	if len(r.members()) == 1 {
		return r.copier.Copy(ctx, dst, src)
	}
	p := partialOf(&r.op)
	return r.inGroup(ctx, hal.Op{Kind: hal.ReduceScatter, DType: p.Type, Reduce: p.Op, Count: dst.Size / p.Type.Size(), Dst: dst, Src: src})
}

// allGather leaves in dst the src of each rank of the group.
func (r *Runner) allGather(ctx context.Context, dst, src hal.Mem) error {
	if len(r.members()) == 1 {
		return r.copier.Copy(ctx, dst, src)
	}
	t := r.op.DType
	return r.inGroup(ctx, hal.Op{Kind: hal.AllGather, DType: t, Count: src.Size / t.Size(), Dst: dst, Src: src})
}

// fold reduces the groups' partial results, in group order, to the call's type. It may overwrite the first of them.
func (r *Runner) fold(dst []byte, partials [][]byte) {
	switch ranks := len(r.groupOf); {
	case len(dst) == 0:
	case r.widens():
		p := partialOf(&r.op)
		kernel.Reduce(p.Type, p.Op, partials[0], partials, ranks)
		kernel.FromPartial(r.op.DType, r.op.Reduce, dst, partials[0], ranks)
	default:
		kernel.Reduce(r.op.DType, r.op.Reduce, dst, partials, ranks)
	}
}
