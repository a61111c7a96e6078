//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// drainTimeout is how long Close and Abort wait for unfinished work.
const drainTimeout = 3 * time.Second

var (
	// HcclCommDestroy would end that call, but frees its memory without waiting for it to return.
	errLinking = fmt.Errorf("%w: a call is waiting inside HCCL for a peer to connect, and cannot be stopped; it gives up "+
		"20 s after HCCL_CONNECT_TIMEOUT, and then Close can be called again", hal.ErrBackend)
	errBusy = fmt.Errorf("%w: the NPU is still running this communicator's work, and keeps its memory until the peers "+
		"catch up; Close can be called again", hal.ErrBackend)
)

func (c *conn) StartAbort() func(busy error) error {
	attempt := abortAttempt{force: c.forceAbort}
	return func(busy error) error {
		var refusal error
		if busy != nil && c.canAbort() {
			if refusal = attempt.try(); refusal == nil {
				busy = c.Drain()
			}
		}
		return explainBusy(busy, refusal)
	}
}

// explainBusy words what Drain returned, given why there was no abort.
func explainBusy(err, refusal error) error {
	_, failed := errors.AsType[*hal.VendorError](err)
	if errors.Is(err, accel.ErrBusy) {
		err = errBusy
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, accel.ErrLinking):
		return errLinking
	case refusal != nil:
		return fmt.Errorf("%w; it was not aborted: %s", err, refusal.Error())
	case failed:
		return fmt.Errorf("%w; this NPU has stopped and cannot be aborted, so exit the process to release it", err)
	}
	return fmt.Errorf("%w; this NPU cannot abort, so with a dead peer exit the process, or else the work fails after "+
		"HCCL_EXEC_TIMEOUT", err)
}

// Release gives up one hold, and the last frees everything. The thread is idle and the device has finished, so a
// failure here endangers no memory of the caller's, and is only logged.
func (c *conn) Release() {
	if c.holds.Add(-1) != 0 {
		return
	}
	var err error
	if c.comm != 0 {
		err = c.Run(context.Background(), func() error {
			c.enterProcess()
			return check(C.cann_destroy(c.device.c, c.comm))
		})
	}
	c.leaveProcess()
	if c.holdsTable {
		tablesInUse.Delete(c.device.c.ordinal)
	}
	if c.parent != nil {
		c.parent.Release()
	}
	for i := range c.lists {
		c.lists[i].free()
	}
	dl.Free(c.batch)
	if err = errors.Join(err, c.Free(), c.program.scratch.Free(c.device), c.device.Close()); err != nil {
		c.logger.Warn("ccl: cannot release all of an HCCL communicator", "rank", c.rank, "error", err)
	}
}
