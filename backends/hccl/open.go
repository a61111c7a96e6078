//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/launch/ranktable"
)

func (backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	return open(ctx, cfg, func(c *conn) error { return c.join(ctx, cfg) })
}

// open makes a conn, and has join give it a communicator.
func open(ctx context.Context, cfg hal.Config, join func(*conn) error) (hal.Conn, error) {
	d, ok := cfg.Device.(*device)
	if !ok {
		return nil, fmt.Errorf("%w: hccl needs a device from its own OpenDevice", hal.ErrInvalid)
	}
	c := newConn(d, cfg)
	if c.features.Product == "" && cfg.World {
		cfg.Logger.Warn("ccl: no rules are known for this Ascend chip, so only HCCL's basic types are used; "+
			"set GOCCL_PRODUCT if it behaves like a known product", "chip", d.chip)
	}
	err := join(c)
	switch {
	case err == nil && c.canAbort():
		return abortableConn{c}, nil
	case err == nil:
		return c, nil
	case c.AwaitCall(ctx):
		c.Release()
		return nil, err
	}
	// HCCL's init cannot be cancelled. It gives up by itself after HCCL_CONNECT_TIMEOUT.
	go func() {
		c.AwaitCall(context.WithoutCancel(ctx))
		c.Release()
	}()
	return nil, err
}

// tablesInUse holds the ordinals of the devices that have a communicator from a rank table. HCCL allows one each.
var tablesInUse sync.Map

func (c *conn) join(ctx context.Context, cfg hal.Config) error {
	abortLeftovers(ctx, cfg)
	options, err := c.options(cfg.Settings)
	var table string
	if cfg.World && err == nil {
		table, err = c.rankTable()
	}
	mine := offer{Options: options, HasTable: table != ""}
	mine.Divisible = cfg.World && cann.HasAbortAndSplit(c.chip) && c.device.lib.has["HcclCreateSubCommConfig"] && !c.device.hasCommunicator()
	if mine.HasTable {
		_, mine.TableInUse = tablesInUse.LoadOrStore(c.device.c.ordinal, true)
		c.holdsTable = !mine.TableInUse
	}
	all, err := agree(ctx, cfg.Group, mine, err)
	if err != nil {
		return err
	}
	c.divisible = all.Divisible
	if all.HasTable && !all.TableInUse {
		return c.create(ctx, options, C.cann_joining{table: C.CString(table)})
	}
	root, err := accel.ShareID(ctx, cfg.Group, C.sizeof_cann_root_info, func() ([]byte, error) { return c.newRootInfo(ctx) })
	if err != nil {
		return err
	}
	return c.create(ctx, options, C.cann_joining{root: (*C.cann_root_info)(C.CBytes(root))})
}

func (c *conn) options(s hal.Settings) (cann.Options, error) {
	lib := c.device.lib
	o, err := cann.NewOptions(s, cmp.Or(c.chip, s.Product), lib.release, os.Getenv)
	switch capability := uint32(C.cann_capability(lib.api)); {
	case err != nil || capability >= o.Capability():
		return o, err
	case capability < cann.Options{}.Capability():
		return o, fmt.Errorf("%w: %s cannot name a communicator or size its buffer; install CANN 8.1 or later",
			hal.ErrUnavailable, lib.path)
	}
	return o, fmt.Errorf("%w: %s takes the expansion mode only from the environment; "+
		"set HCCL_OP_EXPANSION_MODE in place of WithMode", hal.ErrInvalid, lib.path)
}

// rankTable returns the path of the user's rank table, if there is one. It checks the table first, since HCCL
// would answer a bad one with "internal error", or wait minutes for ranks that do not exist.
func (c *conn) rankTable() (string, error) {
	path := os.Getenv("RANK_TABLE_FILE")
	if path == "" {
		return "", nil
	}
	table, err := ranktable.Load(path)
	if errors.Is(err, ranktable.ErrVersion) && !cann.Classic(c.chip) {
		return path, nil // the 950's version 2.0 is left to HCCL
	}
	if err != nil {
		return "", fmt.Errorf("RANK_TABLE_FILE: %w", err)
	}
	if table.Size() != c.size {
		return "", fmt.Errorf("%w: RANK_TABLE_FILE %q lists %d ranks, but the job has %d; unset it to join without a table",
			hal.ErrInvalid, path, table.Size(), c.size)
	}
	if lib := c.device.lib; lib.has[findsOrdinals] {
		server, local := table.Locate(c.rank)
		physical := server.Devices[local].ID
		ordinal, err := lib.ordinal(physical)
		if err != nil {
			return "", err
		}
		if ordinal != int(c.device.c.ordinal) {
			return "", fmt.Errorf("%w: RANK_TABLE_FILE gives rank %d /dev/davinci%d, which is NPU %d of this process, but the "+
				"rank is on NPU %d; correct the table, or set GOCCL_DEVICE", hal.ErrInvalid, c.rank, physical, ordinal, c.device.c.ordinal)
		}
	}
	if table.Version == "" {
		return "", nil // HCCL would look for the rank among the pods' names, and root info serves either older form
	}
	return path, nil
}

func (c *conn) newRootInfo(ctx context.Context) ([]byte, error) {
	info := new(C.cann_root_info)
	if err := c.Run(ctx, func() error {
		_, err := initialize(func() C.cann_status { return C.cann_new_root_info(c.device.c, info) })
		return err
	}); err != nil {
		return nil, err
	}
	return C.GoBytes(unsafe.Pointer(info), C.sizeof_cann_root_info), nil
}

// create makes the communicator, which may block until all ranks do. j says how to join, in C memory that it frees.
func (c *conn) create(ctx context.Context, o cann.Options, j C.cann_joining) error {
	j.rank, j.size = C.uint32_t(c.rank), C.uint32_t(c.size)
	j.mode, j.deterministic, j.buffer_size = C.uint32_t(o.Mode), C.uint32_t(o.Deterministic), C.uint32_t(o.BufferMiB)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&j.name[0])), len(j.name)), c.name)
	return c.Run(ctx, func() error {
		defer func() { dl.Free(j.table); dl.Free(j.root); dl.Free(j.members) }()
		select {
		case c.device.joining <- struct{}{}:
			defer func() { <-c.device.joining }()
		case <-ctx.Done():
			return ctx.Err()
		}
		c.enterProcess()
		comm, err := initialize(func() C.cann_status { return C.cann_join(c.device.c, j) })
		c.comm = C.cann_handle(comm)
		return err
	})
}
