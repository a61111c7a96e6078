//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

func newConn(d *device, size int) *conn {
	c := &conn{device: d, c: newC[C.struct_xccl_comm](1), aborted: make(chan struct{})}
	c.c.device, c.c.size, c.c.thread_bound = d.c, C.int(size), C.bool(d.lib.threadBound())
	return c
}

// Open implements hal.Backend.
func (b *Backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	d, ok := cfg.Device.(*device)
	if !ok || d.lib.vendor.Name != b.Name() {
		return nil, fmt.Errorf("%w: %s needs a device from its own OpenDevice", hal.ErrInvalid, b.Name())
	}
	shared, err := agree(ctx, d, cfg.Group)
	if err != nil {
		return nil, err
	}
	id, err := shareID(ctx, d, cfg.Group)
	if err != nil {
		return nil, err
	}
	c := newConn(d, cfg.Group.Size())
	c.abilities = shared
	c.features.Streams = true
	c.features.Product, c.features.Release = d.lib.rules(cfg.Settings)
	rank := C.int(cfg.Group.Rank())
	return c.connect(ctx, func() error {
		var f failure
		if err := d.check(C.xccl_init(c.c, id, rank, &f), &f); err != nil {
			return err
		}
		return c.settle(ctx)
	})
}

// agree checks that all ranks have one version, which the library would refuse less clearly, and returns the
// abilities that they share.
func agree(ctx context.Context, d *device, g hal.Group) (abilities, error) {
	shared := d.abilities()
	mine := binary.LittleEndian.AppendUint32(nil, uint32(d.lib.version))
	all, err := g.Exchange(ctx, binary.LittleEndian.AppendUint32(mine, uint32(shared)))
	if err != nil {
		return 0, err
	}
	versions := make([]int, len(all))
	for rank, theirs := range all {
		if len(theirs) != 8 {
			return 0, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d is not opening %s", rank, d.lib.vendor.Name)}
		}
		versions[rank] = int(binary.LittleEndian.Uint32(theirs))
		shared &= abilities(binary.LittleEndian.Uint32(theirs[4:]))
	}
	if rank := slices.IndexFunc(versions, func(v int) bool { return v != d.lib.version }); rank >= 0 {
		return 0, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf(
			"%s is %s here (%s) but %s on rank %d; install one version everywhere",
			d.lib.vendor.Library.What, release(d.lib.version), d.lib.path, release(versions[rank]), rank)}
	}
	return shared, nil
}

// shareID gives every rank the id that rank 0 makes. An id holds a thread and a socket until it is used, so it is made
// last. Rank 0 sends a 1 and the id, or a 0 and its error.
func shareID(ctx context.Context, d *device, g hal.Group) (*C.struct_xccl_id, error) {
	id := new(C.struct_xccl_id)
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(id)), unsafe.Sizeof(*id))
	var mine []byte
	var idErr error
	if g.Rank() == 0 {
		var f failure
		idErr = d.check(C.xccl_unique_id(d.lib.api, id, &f), &f)
		mine = append([]byte{1}, bytes...)
		if idErr != nil {
			mine = append([]byte{0}, idErr.Error()...)
		}
	}
	all, err := g.Exchange(ctx, mine)
	switch {
	case idErr != nil:
		return nil, idErr
	case err != nil:
		return nil, err
	case len(all[0]) != 1+len(bytes) || all[0][0] != 1:
		return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{0}, Text: fmt.Sprintf("rank 0 made no id: %s", all[0][min(1, len(all[0])):])}
	}
	copy(bytes, all[0][1:])
	return id, nil
}

// connect runs join, which gives a new conn its handle, on a thread of its own. If that fails, or succeeds after
// ctx has ended, the same thread disposes of the conn.
func (c *conn) connect(ctx context.Context, join func() error) (hal.Conn, error) {
	discard := func() {
		c.abortHere()
		c.free()
	}
	err := detach(ctx, func() error {
		err := join()
		if err != nil {
			discard()
		}
		return err
	}, discard)
	if err != nil {
		return nil, err
	}
	c.blocking = !bool(c.c.non_blocking)
	c.device.remember(c)
	return c, nil
}

// settle waits until the library has finished the call that this thread has just made.
func (c *conn) settle(ctx context.Context) error {
	var w poll.Waiter
	var f failure
	for {
		c.mu.Lock()
		outcome := C.xccl_settle(c.c, &f)
		c.mu.Unlock()
		if outcome != pending {
			return c.device.check(outcome, &f)
		}
		if err := w.Pause(ctx); err != nil {
			return err
		}
	}
}

// Split implements hal.Splitter.
func (c *conn) Split(ctx context.Context, members []int, cfg hal.Config) (hal.Conn, error) {
	if c.abilities&canSplit == 0 {
		return nil, errors.ErrUnsupported
	}
	if err := c.failure(); err != nil {
		return nil, err
	}
	color, key := C.XCCL_NO_COLOR, 0
	if len(members) > 0 {
		color, key = members[0], cfg.Group.Rank()
	}
	child := newConn(c.device, len(members))
	child.abilities, child.features = c.abilities, c.features

	c.calling.Lock()
	made, err := child.connect(ctx, func() error {
		defer c.calling.Unlock()
		err := c.split(ctx, child, color, key)
		if err != nil {
			c.breakWith(err)
			c.abortHere() // this also stops the thread that would write to the child
		}
		return err
	})
	if err != nil {
		return nil, c.fail(ctx, err)
	}
	if len(members) == 0 {
		return nil, made.Close()
	}
	return made, nil
}

func (c *conn) split(ctx context.Context, child *conn, color, key int) error {
	var f failure
	c.mu.Lock()
	outcome := C.xccl_split(c.c, C.int(color), C.int(key), child.c, &f)
	c.mu.Unlock()
	if err := c.device.check(outcome, &f); err != nil {
		return err
	}
	if err := c.settle(ctx); err != nil || color == C.XCCL_NO_COLOR {
		return err
	}
	if child.c.handle == nil {
		return &hal.VendorError{Call: c.device.lib.symbols["CommSplit"], Text: "it made no communicator"}
	}
	return child.settle(ctx)
}
