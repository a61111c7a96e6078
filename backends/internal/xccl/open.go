//go:build cgo && linux

package xccl

// #include "xccl.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// The library frees a communicator that has joined, but leaks the sockets of an id that is not used and of a join that
// is aborted. So a cancelled Open that has come far enough still shares the id, for at most shareTimeout, and lets the
// library go on joining in the background, for at most joinTimeout.
const shareTimeout = time.Second

var joinTimeout = 5 * time.Second

// processID tells this process from the others of a job.
var processID = rand.Uint32()

// Open implements hal.Backend.
func (b *Backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	d, ok := cfg.Device.(*device)
	if !ok || d.lib.vendor.Name != b.Name() {
		return nil, fmt.Errorf("%w: %s needs a device from its own OpenDevice", hal.ErrInvalid, b.Name())
	}
	if err := compareVersions(ctx, d.lib, cfg.Group); err != nil {
		return nil, err
	}
	c := newConn(d, cfg, cfg.Group.Rank(), cfg.Group.Size())
	c.features.Streams = true
	c.features.Product, c.features.Release = d.lib.rules(cfg.Settings)
	joining, stop := outlast(ctx, joinTimeout)
	if err := c.join(ctx, joining, cfg); err != nil {
		c.discard(func() {
			defer stop()
			c.AwaitCall(joining)
		})
		return nil, err
	}
	stop()
	// Joining has put the library's configuration files into the environment.
	from := d.lib.vendor.OrderedLaunch
	c.features.Overlap = from > 0 && d.lib.version >= from && d.lib.setting("LAUNCH_ORDER_IMPLICIT", 0) == 1
	return c, nil
}

// outlast returns a context that ends some time after ctx.
func outlast(ctx context.Context, by time.Duration) (_ context.Context, stop func() bool) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return longer, context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
}

func (c *conn) join(ctx, joining context.Context, cfg hal.Config) (err error) {
	d := c.device
	if c.host, err = connectHost(ctx, d.lib, cfg.Group); err != nil {
		return err
	}
	sharing, stop := outlast(ctx, shareTimeout)
	defer stop()
	processes, err := accel.Gather(sharing, cfg.Group, processID, nil) // no id is made until all ranks are here
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	c.inProcess = len(processes) > 1 && slices.Min(processes) == slices.Max(processes)
	id, err := shareID(sharing, d, cfg.Group)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	err = c.Run(ctx, func() error {
		return c.call(joining, func(f *failure) C.int {
			defer c.readMode() // the library has now put its configuration files into the environment
			return C.xccl_init(c.c, (*C.struct_xccl_id)(unsafe.Pointer(&id[0])), C.int(c.rank), d.lib.configure(cfg.Name), f)
		})
	})
	if err != nil {
		return err
	}
	c.abilities = d.abilities()
	all, err := accel.Gather(ctx, cfg.Group, c.abilities, nil)
	for _, theirs := range all {
		c.abilities &= theirs
	}
	return err
}

// compareVersions checks that all ranks have one version, which the library would refuse less clearly.
func compareVersions(ctx context.Context, l *library, g hal.Group) error {
	versions, err := accel.Gather(ctx, g, uint32(l.version), nil)
	if rank := slices.IndexFunc(versions, func(v uint32) bool { return int(v) != l.version }); rank >= 0 {
		return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf(
			"%s is %s here (%s) but %s on rank %d; install one version everywhere",
			l.vendor.Library.What, release(l.version), l.path, release(int(versions[rank])), rank)}
	}
	return err
}

func shareID(ctx context.Context, d *device, g hal.Group) ([]byte, error) {
	return accel.ShareID(ctx, g, C.sizeof_struct_xccl_id, func() (_ []byte, err error) {
		id, f := new(C.struct_xccl_id), new(failure)
		dl.KeepSignals(func() { err = d.check(C.xccl_unique_id(d.lib.api, id, f), f) })
		return C.GoBytes(unsafe.Pointer(id), C.sizeof_struct_xccl_id), err
	})
}

// Split implements hal.Splitter.
func (c *conn) Split(ctx context.Context, members []int, cfg hal.Config) (hal.Conn, error) {
	if c.abilities&canSplit == 0 {
		return nil, errors.ErrUnsupported
	}
	if err := c.Failure(); err != nil {
		return nil, err
	}
	// If a split fails, the library crashes the rank that gave no color. So that rank makes a communicator of its own.
	color, key := c.rank, 0
	if len(members) > 0 {
		color, key = members[0], cfg.Group.Rank()
	}
	child := newConn(c.device, cfg, key, max(1, len(members)))
	child.abilities, child.features, child.inProcess = c.abilities, c.features, c.inProcess
	var err error
	if len(members) > 0 {
		child.host, err = connectHost(ctx, c.device.lib, cfg.Group)
	}
	if err == nil {
		err = c.Run(ctx, func() error { return c.split(ctx, child, color, c.device.lib.configure(cfg.Name)) })
	}
	if err != nil {
		child.discard(func() { <-c.ended }) // until the parent is aborted, the library may write to the child
		return nil, c.Report(ctx, err)
	}
	if len(members) == 0 {
		return nil, child.Close()
	}
	return child, nil
}

func (c *conn) split(ctx context.Context, child *conn, color int, config C.struct_xccl_config) error {
	err := c.call(ctx, func(f *failure) C.int { return C.xccl_split(c.c, C.int(color), C.int(child.rank), child.c, config, f) })
	if err != nil {
		return err
	}
	if child.c.handle == nil {
		return &hal.VendorError{Call: c.device.lib.symbols["CommSplit"], Text: "it made no communicator"}
	}
	return child.settle(ctx)
}
