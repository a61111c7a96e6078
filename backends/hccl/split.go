//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"context"
	"errors"

	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// Split implements hal.Splitter. HCCL divides only a device's first communicator. A rank that joins no child need
// not call it.
func (c *conn) Split(ctx context.Context, members []int, cfg hal.Config) (hal.Conn, error) {
	if !c.divisible {
		return nil, errors.ErrUnsupported
	}
	if c.splits++; members == nil {
		return nil, nil
	}
	id := c.splits*uint64(c.size) + uint64(members[0])
	return open(ctx, cfg, func(child *conn) error {
		c.holds.Add(1)
		child.parent = c
		options, err := child.options(cfg.Settings)
		if _, err = agree(ctx, cfg.Group, offer{Options: options}, err); err != nil {
			return err
		}
		ranks := dl.Make[C.uint32_t](len(members))
		for i, rank := range members {
			ranks[i] = C.uint32_t(rank)
		}
		return child.create(ctx, options, C.cann_joining{parent: c.comm, members: &ranks[0], id: C.uint64_t(id)})
	})
}
