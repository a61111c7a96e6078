package mixed

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
)

// parcel is a set of messages that cross the bridge together, as bytes.
type parcel struct {
	ops      []hal.Op
	onDevice []hal.Mem // for each op, the device memory that host memory stands in for, if any
	host     lower.Buffer
}

// add appends the Send or Recv of m, unless that is empty.
func (p *parcel) add(k hal.Kind, peer int, m hal.Mem) {
	if m.Size == 0 {
		return
	}
	p.ops = append(p.ops, hal.Op{Kind: k, DType: hal.Uint8, Peer: peer, Count: m.Size})
	*buffer(&p.ops[len(p.ops)-1]) = m
}

func buffer(op *hal.Op) *hal.Mem {
	if op.Kind == hal.Send {
		return &op.Src
	}
	return &op.Dst
}

// pack puts host memory in place of device memory, and fills it for the sends.
func (p *parcel) pack(ctx context.Context, copier *lower.Copier) error {
	need := 0
	for i := range p.ops {
		if m := buffer(&p.ops[i]); m.Ptr == nil {
			need += m.Size
		}
	}
	free := p.host.Take(need)
	for i := range p.ops {
		m, device := buffer(&p.ops[i]), hal.Mem{}
		if m.Ptr == nil {
			device, *m, free = *m, hal.HostMem(free[:m.Size]), free[m.Size:]
		}
		p.onDevice = append(p.onDevice, device)
		if p.ops[i].Kind == hal.Send && device.Size > 0 {
			if err := copier.Copy(ctx, *m, device); err != nil {
				return err
			}
		}
	}
	return nil
}

// unpack delivers what was received for device memory, and empties the parcel.
func (p *parcel) unpack(ctx context.Context, copier *lower.Copier) error {
	defer p.reset()
	for i, device := range p.onDevice {
		if p.ops[i].Kind == hal.Recv && device.Size > 0 {
			if err := copier.Copy(ctx, device, p.ops[i].Dst); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *parcel) reset() {
	clear(p.ops)
	p.ops, p.onDevice = p.ops[:0], p.onDevice[:0]
	p.host.Trim()
}

// post sends and receives a parcel of host memory, and empties it.
func (c *conn) post(ctx context.Context, p *parcel) error {
	defer p.reset()
	return c.overBridge(ctx, p.ops)
}
