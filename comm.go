package ccl

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/comm"
)

func (c *Comm) absent() bool { return c == nil || c.c == nil }

func errAbsent(op string) error { return invalid(op, "the communicator is nil") }

func (c *Comm) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	e := newError(op, c.c.Backend(), c.Rank(), err)
	if world := c.WorldRank(c.Rank()); world != c.Rank() {
		e.world = fmt.Sprintf(" (world rank %d)", world)
	}
	return e
}

// Rank returns this rank's number, from 0.
func (c *Comm) Rank() int {
	if c.absent() {
		return -1
	}
	return c.c.Rank()
}

// Size returns the number of ranks.
func (c *Comm) Size() int {
	if c.absent() {
		return 0
	}
	return c.c.Size()
}

// WorldRank returns the number that a rank of c has in the communicator from [Init], [Join] or [Run], or -1 if it is
// out of range. It translates [Error.Peers] after [Comm.Split] and [Comm.Shrink].
func (c *Comm) WorldRank(rank int) int {
	if c.absent() {
		return -1
	}
	return c.c.WorldRank(rank)
}

// Backend returns the name of this rank's backend, such as "nccl". Other ranks may have another.
func (c *Comm) Backend() string {
	if c.absent() {
		return ""
	}
	return c.c.Backend()
}

// Transport says what carries the data that ccl moves itself, which on the fake is all of it: "shared memory", "TCP" or
// "shared memory and TCP". It is empty if a vendor's library moves everything.
func (c *Comm) Transport() string {
	if c.absent() {
		return ""
	}
	return c.c.Transport()
}

// Encrypted reports whether ccl's own TCP connections between these ranks use TLS, as those between hosts do by default.
// Shared memory, and the connections of an accelerator's library, are never encrypted.
func (c *Comm) Encrypted() bool { return !c.absent() && c.c.Encrypted() }

// Device returns the ordinal of this rank's device.
func (c *Comm) Device() int {
	if c.absent() {
		return -1
	}
	return c.c.Device()
}

// HasAccelerator reports whether this rank's device memory is an accelerator's. If not, as on the fake and on Gloo,
// [Comm.Alloc] returns the host's memory, and a copy to it costs no more than one between Go slices.
func (c *Comm) HasAccelerator() bool { return !c.absent() && c.c.HasDevice() }

// ForTraining returns a second handle to c, for a trainer that is given a communicator and cannot choose its settings.
// Calls through it count as the workload "training", whatever [WithWorkload] says. A reduction that the product lacks
// is computed on the host, whatever [WithPolicy] says, and without a warning. Ranks must make each call through the
// same kind of handle.
//
// It is local. In all else the two are one communicator, with one order of calls and one Close. Split and Shrink
// return a handle of the kind on which they are called.
func (c *Comm) ForTraining() *Comm {
	if c.absent() {
		return nil
	}
	training := *c
	training.use.Training, training.use.OnHost = true, true
	return &training
}

// OnHost returns a second handle to c, whose calls are carried by ccl's own engine, over shared memory and TCP. They
// never reach the device or the vendor's library, so every product has them all. They take Go slices only.
// Ranks that make a call through different kinds of handle get [ErrMismatch]. In all else it is as [Comm.ForTraining].
func (c *Comm) OnHost() *Comm {
	if c.absent() {
		return nil
	}
	host := *c
	host.use.Engine = true
	return &host
}

// Err returns nil while the communicator is usable, and then the error that a call would get. It is local, and the next
// call still gets that error.
func (c *Comm) Err() error {
	if c.absent() {
		return errAbsent("Err")
	}
	return c.wrap("Err", c.c.Err())
}

// Broken returns a channel that is closed once [Comm.Err] is not nil: after a failure on any rank, also while no call
// is running, and by [Comm.Close]. Another rank's Close alone breaks nothing until a call needs that rank.
func (c *Comm) Broken() <-chan struct{} {
	if c.absent() {
		return comm.Finished
	}
	return c.c.Broken()
}

// Alloc returns n zeroed elements of device memory. It is shared with the communicators split from this one, and
// lasts until [Comm.Free] or their last Close. On the fake, ranks on one host read it without a staging copy.
func (c *Comm) Alloc(n int, t DType) (Buffer, error) {
	if c.absent() {
		return Buffer{}, errAbsent("Alloc")
	}
	addr, err := c.c.Alloc(n, t)
	if err != nil {
		return Buffer{}, c.wrap("Alloc", err)
	}
	return Buffer{b: call.DeviceBuffer(addr, n, t)}, nil
}

// Free releases a whole result of [Comm.Alloc]. One that an unfinished call is using is [ErrInvalid].
// It works on a broken communicator.
func (c *Comm) Free(b Buffer) error {
	if c.absent() {
		return errAbsent("Free")
	}
	return c.wrap("Free", c.c.Free(&b.b))
}

// Copy copies src to dst, any two buffers of one type and length, and returns when that is done.
// It involves no other rank, does not wait for other calls, and works on a broken communicator.
func (c *Comm) Copy(ctx context.Context, dst, src Buffer) error {
	if c.absent() {
		return errAbsent("Copy")
	}
	return c.wrap("Copy", c.c.Copy(ctx, &dst.b, &src.b))
}

// Abort breaks the communicator on every rank, and waits for none. Calls here fail with [ErrAborted], which also
// matches cause. The other ranks get [ErrPeer], with the text of cause; a collective that this rank has completed
// still completes there. It does nothing to a communicator that is broken already. Close must still be called.
func (c *Comm) Abort(cause error) {
	if cause == nil {
		cause = errors.New("no reason was given")
	}
	if !c.absent() {
		c.c.Abort(cause)
	}
}

// Close ends outstanding work with [ErrAborted] and releases the communicator, but not those split from it.
// It needs no peer, and never fails a collective that this rank has completed. It is safe to call twice, and from
// another goroutine to end a blocked call. It fails, and may be called again, while a device that cannot abort
// is still using the memory of a failed call. On an accelerator, ending work breaks the communicator on every rank.
func (c *Comm) Close() error {
	if c.absent() {
		return nil
	}
	return c.wrap("Close", c.c.Close())
}
