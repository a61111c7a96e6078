//go:build hccl && cgo

package hccl

/*
#include <stdlib.h>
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
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/launch/ranktable"
)

// Open also serves Split: HcclCreateSubCommConfig cannot divide a child again, and the 300I Duo lacks it.
func (backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	d, ok := cfg.Device.(*device)
	if !ok {
		return nil, fmt.Errorf("%w: hccl needs a device from its own OpenDevice", hal.ErrInvalid)
	}
	c := newConn(d, cfg)
	if c.features.Product == "" && cfg.World {
		cfg.Logger.Warn("ccl: no rules are known for this Ascend chip, so only HCCL's basic types are used; "+
			"set GOCCL_PRODUCT if it behaves like a known product", "chip", d.chip)
	}
	err := c.join(ctx, cfg)
	switch {
	case err == nil:
		return c, nil
	case c.thread.idle():
		c.release()
		return nil, err
	}
	// HCCL's init cannot be cancelled. It gives up by itself after HCCL_CONNECT_TIMEOUT.
	go func() {
		c.thread.await()
		c.release()
	}()
	return nil, err
}

// How a rank means to join. It is the first byte of what ranks exchange.
const (
	byRootInfo = iota
	byTable
	tableInUse // it has a table, from which its device already has a communicator
	cannot     // the text of an error follows
)

// tablesInUse holds the ordinals of the devices that have a communicator from a rank table. HCCL allows one each.
var tablesInUse sync.Map

func (c *conn) join(ctx context.Context, cfg hal.Config) error {
	options, err := c.options(cfg.Settings)
	var table string
	if cfg.World && err == nil {
		table, err = c.rankTable()
	}
	way := byte(byRootInfo)
	if table != "" {
		way = tableInUse
		if _, taken := tablesInUse.LoadOrStore(c.device.c.ordinal, true); !taken {
			way, c.holdsTable = byTable, true
		}
	}
	ways, err := exchange(ctx, cfg.Group, []byte{way}, err)
	if err != nil {
		return err
	}
	for rank, theirs := range ways {
		if (theirs[0] == byRootInfo) != (way == byRootInfo) {
			return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank},
				Text: fmt.Sprintf("RANK_TABLE_FILE is set on only one of ranks %d and %d", c.rank, rank)}
		}
		if theirs[0] == tableInUse {
			table = ""
		}
	}
	var root []byte
	if table == "" {
		if root, err = c.shareRootInfo(ctx, cfg.Group); err != nil {
			return err
		}
	}
	select {
	case c.device.joining <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	return c.thread.run(ctx, func() error {
		defer func() { <-c.device.joining }()
		return c.initComm(table, root, options)
	})
}

func (c *conn) options(s hal.Settings) (cann.Options, error) {
	lib := c.device.lib
	o, err := cann.NewOptions(s, cmp.Or(cann.Product(c.device.chip), s.Product), os.Getenv)
	if err != nil || o.Capability() == 0 {
		return o, err
	}
	if !lib.has["HcclCommInitRootInfoConfig"] || uint32(C.cann_capability(lib.api)) < o.Capability() {
		return o, fmt.Errorf("%w: %s takes the expansion mode and determinism only from the environment; set "+
			"HCCL_OP_EXPANSION_MODE and HCCL_DETERMINISTIC in place of WithMode and WithDeterministic",
			hal.ErrInvalid, lib.path)
	}
	return o, nil
}

// rankTable returns the path of the user's rank table, if there is one. It checks the table first, since HCCL
// would answer a bad one with "internal error", or wait minutes for ranks that do not exist.
func (c *conn) rankTable() (string, error) {
	path := os.Getenv("RANK_TABLE_FILE")
	if path == "" {
		return "", nil
	}
	table, err := ranktable.Load(path)
	if errors.Is(err, ranktable.ErrVersion) && !cann.Classic(cann.Product(c.device.chip)) {
		return path, nil // the 950's version 2.0 is left to HCCL
	}
	if err != nil {
		return "", fmt.Errorf("RANK_TABLE_FILE: %w", err)
	}
	if table.Size() != c.size {
		return "", fmt.Errorf("%w: RANK_TABLE_FILE %q lists %d ranks, but the job has %d; unset it to join without a table",
			hal.ErrInvalid, path, table.Size(), c.size)
	}
	return path, nil
}

// shareRootInfo is called only once all ranks are ready, because nothing but a finished init closes the socket
// that HcclGetRootInfo opens.
func (c *conn) shareRootInfo(ctx context.Context, g hal.Group) ([]byte, error) {
	mine := []byte{byRootInfo}
	var err error
	if c.rank == 0 {
		info := new(C.cann_root_info)
		if err = c.thread.run(ctx, func() error { return check(C.cann_new_root_info(c.device.c, info)) }); err == nil {
			mine = append(mine, C.GoBytes(unsafe.Pointer(info), C.sizeof_cann_root_info)...)
		}
	}
	all, err := exchange(ctx, g, mine, err)
	if err != nil {
		return nil, err
	}
	if len(all[0]) != 1+C.sizeof_cann_root_info {
		return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{0}, Text: "rank 0 sent no HCCL root info"}
	}
	return all[0][1:], nil
}

// exchange gives every rank's message, none of them empty. If any rank has failed, it fails on all of them, so that
// none is left in an init that cannot be cancelled.
func exchange(ctx context.Context, g hal.Group, mine []byte, failure error) ([][]byte, error) {
	if failure != nil {
		mine = fmt.Appendf([]byte{cannot}, "%.1000s", failure)
	}
	all, err := g.Exchange(ctx, mine)
	if err = cmp.Or(failure, err); err != nil {
		return nil, err
	}
	for rank, theirs := range all {
		if len(theirs) == 0 || theirs[0] == cannot {
			return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{rank},
				Text: fmt.Sprintf("rank %d cannot join HCCL: %s", rank, theirs[min(1, len(theirs)):])}
		}
	}
	return all, nil
}

// initComm blocks until all ranks have called it.
func (c *conn) initComm(table string, root []byte, o cann.Options) error {
	j := C.cann_joining{
		rank: C.uint32_t(c.rank), size: C.uint32_t(c.size),
		mode: C.uint32_t(o.Mode), deterministic: C.uint32_t(o.Deterministic),
	}
	function := "HcclCommInitRootInfo"
	if table != "" {
		function, j.table = "HcclCommInitClusterInfo", C.CString(table)
		defer C.free(unsafe.Pointer(j.table))
	} else {
		j.root = (*C.cann_root_info)(C.CBytes(root))
		defer C.free(unsafe.Pointer(j.root))
	}
	if o.Capability() != 0 {
		function, j.configured = function+"Config", 1
	}
	if lib := c.device.lib; !lib.has[function] {
		return fmt.Errorf("%w: %s lacks %s; install CANN 8.1 or later", hal.ErrUnavailable, lib.path, function)
	}
	comm, err := result(C.cann_join(c.device.c, j))
	c.comm = C.cann_handle(comm)
	return err
}
