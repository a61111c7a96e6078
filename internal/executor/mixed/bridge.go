package mixed

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
)

// bridgeBatch is a set of messages that cross the bridge together, as bytes.
type bridgeBatch struct {
	ops      []hal.Op
	onDevice []hal.Mem // for each op, the device memory that host memory stands in for, if any
	host     scratch.Host
}

// add appends the Send or Recv of m, unless that is empty.
func (b *bridgeBatch) add(k hal.Kind, peer int, m hal.Mem) {
	if m.Size == 0 {
		return
	}
	b.ops = append(b.ops, hal.Op{Kind: k, DType: hal.Uint8, Peer: peer, Count: m.Size})
	*buffer(&b.ops[len(b.ops)-1]) = m
}

func buffer(op *hal.Op) *hal.Mem {
	if op.Kind == hal.Send {
		return &op.Src
	}
	return &op.Dst
}

// pack puts host memory in place of device memory, and fills it for the sends.
func (b *bridgeBatch) pack(ctx context.Context, copier *scratch.Copier) error {
	need := 0
	for i := range b.ops {
		if m := buffer(&b.ops[i]); m.Ptr == nil {
			need += m.Size
		}
	}
	free := b.host.Take(need)
	for i := range b.ops {
		m, device := buffer(&b.ops[i]), hal.Mem{}
		if m.Ptr == nil {
			device, *m, free = *m, hal.HostMem(free[:m.Size]), free[m.Size:]
		}
		b.onDevice = append(b.onDevice, device)
		if b.ops[i].Kind == hal.Send && device.Size > 0 {
			if err := copier.Copy(ctx, *m, device); err != nil {
				return err
			}
		}
	}
	return nil
}

// unpack delivers what was received for device memory, and empties the batch.
func (b *bridgeBatch) unpack(ctx context.Context, copier *scratch.Copier) error {
	defer b.reset()
	for i, device := range b.onDevice {
		if b.ops[i].Kind == hal.Recv && device.Size > 0 {
			if err := copier.Copy(ctx, device, b.ops[i].Dst); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bridgeBatch) reset() {
	clear(b.ops)
	b.ops, b.onDevice = b.ops[:0], b.onDevice[:0]
	b.host.Trim()
}

// exchange sends and receives a batch of host memory, and empties it.
func (r *Runner) exchange(ctx context.Context, b *bridgeBatch) error {
	defer b.reset()
	return r.overBridge(ctx, b.ops)
}
