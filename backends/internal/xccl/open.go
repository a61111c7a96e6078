//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/binary"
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
	if err := c.join(ctx, cfg); err != nil {
		c.discard(func() {
			if ctx.Err() != nil {
				joining, cancel := context.WithTimeout(context.WithoutCancel(ctx), joinTimeout)
				defer cancel()
				c.AwaitCall(joining)
			}
		})
		return nil, err
	}
	return c, nil
}

func (c *conn) join(ctx context.Context, cfg hal.Config) (err error) {
	d := c.device
	if c.host, err = connectHost(ctx, d.lib, cfg.Group); err != nil {
		return err
	}
	sharing, stopSharing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSharing()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shareTimeout, stopSharing) })()
	processes, err := exchangeNumbers(sharing, d.lib, cfg.Group, processID) // no id is made until all ranks are here
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	c.inProcess = len(processes) > 1 && slices.Min(processes) == slices.Max(processes)
	id, err := shareID(sharing, d, cfg.Group)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	err = c.detach(ctx, keepingSignals(func() error {
		return c.call(func(f *failure) C.int {
			defer c.readMode() // the library has now put its configuration files into the environment
			return C.xccl_init(c.c, (*C.struct_xccl_id)(unsafe.Pointer(&id[0])), C.int(c.rank), d.lib.configure(cfg.Name), f)
		})
	}))
	if err != nil {
		return err
	}
	c.abilities = d.abilities()
	all, err := exchangeNumbers(ctx, d.lib, cfg.Group, uint32(c.abilities))
	for _, theirs := range all {
		c.abilities &= abilities(theirs)
	}
	return err
}

func exchangeNumbers(ctx context.Context, l *library, g hal.Group, mine uint32) ([]uint32, error) {
	all, err := g.Exchange(ctx, binary.LittleEndian.AppendUint32(nil, mine))
	if err != nil {
		return nil, err
	}
	numbers := make([]uint32, len(all))
	for rank, theirs := range all {
		if len(theirs) != 4 {
			return nil, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d is not opening %s", rank, l.vendor.Name)}
		}
		numbers[rank] = binary.LittleEndian.Uint32(theirs)
	}
	return numbers, nil
}

// compareVersions checks that all ranks have one version, which the library would refuse less clearly.
func compareVersions(ctx context.Context, l *library, g hal.Group) error {
	versions, err := exchangeNumbers(ctx, l, g, uint32(l.version))
	if rank := slices.IndexFunc(versions, func(v uint32) bool { return int(v) != l.version }); rank >= 0 {
		return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf(
			"%s is %s here (%s) but %s on rank %d; install one version everywhere",
			l.vendor.Library.What, release(l.version), l.path, release(int(versions[rank])), rank)}
	}
	return err
}

func shareID(ctx context.Context, d *device, g hal.Group) ([]byte, error) {
	return accel.ShareID(ctx, g, C.sizeof_struct_xccl_id, func() ([]byte, error) {
		id, f := new(C.struct_xccl_id), new(failure)
		err := keepingSignals(func() error { return d.check(C.xccl_unique_id(d.lib.api, id, f), f) })()
		return C.GoBytes(unsafe.Pointer(id), C.sizeof_struct_xccl_id), err
	})
}

// keepingSignals is for the calls in which the library loads its network plugins, which may take signals.
func keepingSignals(call func() error) func() error {
	return func() (err error) {
		dl.KeepSignals(func() { err = call() })
		return err
	}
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
		err = c.detach(ctx, keepingSignals(func() error { return c.split(child, color, c.device.lib.configure(cfg.Name)) }))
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

func (c *conn) split(child *conn, color int, config C.struct_xccl_config) error {
	err := c.call(func(f *failure) C.int { return C.xccl_split(c.c, C.int(color), C.int(child.rank), child.c, config, f) })
	if err != nil {
		return err
	}
	if child.c.handle == nil {
		return &hal.VendorError{Call: c.device.lib.symbols["CommSplit"], Text: "it made no communicator"}
	}
	return child.settle(c.untilEnd)
}
