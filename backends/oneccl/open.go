//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
)

func (backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	d, ours := cfg.Device.(*device)
	if !ours && cfg.Device != nil {
		return nil, fmt.Errorf("%w: oneccl needs a device from its own OpenDevice", hal.ErrInvalid)
	}
	lib, err := libraries.Get(cfg.Library, load)
	if err != nil {
		return nil, err
	}
	c := newConn(lib, d, cfg)
	if err := c.join(ctx, cfg); err != nil {
		c.Release()
		return nil, err
	}
	if d == nil {
		return hostConn{c}, nil
	}
	return c, nil
}

// process tells this process from the others of a job.
var process = rand.Uint64()

// A member is what a rank tells the others before any of them enters oneCCL's init, which cannot be cancelled.
type member struct {
	Process uint64
	Version int32
	OnHost  bool
}

func (m member) String() string {
	if m.OnHost {
		return fmt.Sprintf("oneCCL %v on the CPU", version(m.Version))
	}
	return fmt.Sprintf("oneCCL %v on a GPU", version(m.Version))
}

func (c *conn) join(ctx context.Context, cfg hal.Config) error {
	var v version
	err := c.Run(ctx, func() (err error) {
		if v, err = c.lib.version(); err == nil && c.device != nil {
			_, err = initialize(func() C.one_status { return C.one_set_device(c.lib.api, c.device.ordinal) })
		}
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	all, err := accel.Gather(ctx, cfg.Group, member{process, int32(v), c.device == nil}, err)
	if err != nil {
		return err
	}
	threads, err := agree(all, c.rank)
	if err != nil {
		return err
	}
	c.features = hal.Features{Product: cmp.Or(cfg.Product, cpuProduct), Release: cmp.Or(cfg.Release, v.String())}
	if c.device != nil {
		c.features.Product, c.features.Streams = cmp.Or(cfg.Product, gpuProduct), true
	}

	id, err := accel.ShareID(ctx, cfg.Group, C.sizeof_one_id, func() ([]byte, error) { return c.newID(ctx) })
	if err != nil {
		return err
	}
	if err := c.Run(ctx, func() error { return c.create(id, len(all), threads, v) }); err != nil {
		return err
	}
	// No rank is to wait in the trial for one that has no communicator, or one of the wrong kind.
	if _, err := accel.Gather(ctx, cfg.Group, true, nil); err != nil {
		return err
	}
	err = c.Run(ctx, func() error { return c.trial(len(all)) })
	if _, failed := errors.AsType[*hal.VendorError](err); failed {
		cfg.Break(err) // peers are waiting in the trial, and must learn the cause before this communicator is destroyed
	}
	return err
}

// hasThreads reports whether ranks can share a process. From 2022.0 each thread has its own choice of device.
func hasThreads(v version, onHost bool) bool { return !onHost && v >= 20220000 }

// agree checks that the ranks can form one communicator, and reports whether they are threads of one process.
func agree(all []member, rank int) (threads bool, err error) {
	mine, processes := all[rank], map[uint64]bool{}
	for peer, theirs := range all {
		processes[theirs.Process] = true
		if theirs.Version != mine.Version || theirs.OnHost != mine.OnHost {
			return false, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{peer},
				Text: fmt.Sprintf("rank %d has %v, but rank %d has %v", peer, theirs, rank, mine)}
		}
	}
	switch {
	case len(processes) == len(all):
		return false, nil
	case len(processes) == 1 && hasThreads(version(mine.Version), mine.OnHost):
		return true, nil
	}
	return false, fmt.Errorf("%w: ranks of oneCCL can share a process only on GPUs and from release 2022.0, and then all of them must; "+
		"start one process for each rank, as ccl run does", hal.ErrUnsupported)
}

func (c *conn) newID(ctx context.Context) ([]byte, error) {
	id := new(C.one_id)
	if err := c.Run(ctx, func() error {
		_, err := initialize(func() C.one_status { return C.one_new_id(c.lib.api, id) })
		return err
	}); err != nil {
		return nil, err
	}
	return C.GoBytes(unsafe.Pointer(id), C.sizeof_one_id), nil
}

// create makes the communicator on the conn's thread. oneCCL makes one for the CPU, and says nothing, if that thread
// has no device; and before 2022.0 all threads share one choice of device. So it asks which the communicator got.
func (c *conn) create(id []byte, size int, threads bool, v version) error {
	api := c.lib.api
	comm, err := initialize(func() C.one_status {
		return C.one_join(api, (*C.one_id)(unsafe.Pointer(&id[0])), C.int(c.rank), C.int(size), C.bool(threads), C.int(v))
	})
	if err != nil {
		return err
	}
	if c.batch.comm = C.one_handle(comm); c.device == nil {
		return nil
	}
	ordinal, err := result(C.one_device_of(api, c.batch.comm))
	if err != nil {
		return fmt.Errorf("oneCCL's communicator is not on GPU %d, and may be one for the CPU: %w", c.device.ordinal, err)
	}
	if C.int(ordinal) != c.device.ordinal {
		return fmt.Errorf("%w: oneCCL made the communicator on GPU %d, not on GPU %d; start one process for each rank, "+
			"and check that CCL_PLUGIN does not name the null plug-in", hal.ErrBackend, ordinal, c.device.ordinal)
	}
	return nil
}
