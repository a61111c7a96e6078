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

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/hal"
)

const (
	// closeGrace is how long Close waits for unfinished work.
	closeGrace = 3 * time.Second
	// stuckAfter is how long Close leaves a running call alone, since it may be about to return.
	stuckAfter = 250 * time.Millisecond
)

var errBusy = fmt.Errorf("%w: the NPU is still running this communicator's work, which HCCL cannot abort; "+
	"its memory stays in use until the peers catch up or HCCL_EXEC_TIMEOUT passes, and Close can be called again",
	hal.ErrBackend)

func (c *conn) Close() error {
	if c.released {
		return nil
	}
	for start := time.Now(); ; time.Sleep(time.Since(start)/8 + time.Millisecond) {
		err := errBusy
		if c.thread.idle() {
			if err = c.drain(); err == nil {
				c.release()
				return nil
			}
		} else if time.Since(start) > stuckAfter {
			c.interrupt()
		}
		if time.Since(start) > closeGrace {
			return err
		}
	}
}

// drain returns nil if the device has finished with every batch, however they ended.
func (c *conn) drain() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.done < c.last {
		b := c.pending[(c.done+1)%maxPending]
		var done bool
		var err error
		if b.marked {
			done, err = c.device.pollBatch(b.c, 0)
		} else {
			done, err = c.streamIdle(b)
		}
		if err != nil {
			return err
		}
		if !done {
			return errBusy
		}
		c.retire(c.done + 1)
	}
	return nil
}

func (c *conn) streamIdle(b *batch) (bool, error) {
	idle, err := result(C.cann_poll_stream(c.device.c, b.c.stream, 0))
	return idle != 0, err
}

// interrupt frees a call that is stuck connecting to a peer, by destroying the communicator from a second thread.
// That also frees HCCL's buffers, so it waits until no earlier work uses them. HCCL refuses if the call is busy with
// anything else. If a step here fails, the call stays stuck, which Close reports.
func (c *conn) interrupt() {
	if idle, _ := c.streamIdle(c.current); idle && c.comm != 0 {
		second := c.device.newThread()
		defer second.stop()
		_ = second.run(context.Background(), c.destroy)
	}
}

func (c *conn) destroy() error {
	err := check(C.cann_destroy(c.device.c, c.comm))
	if e, ok := errors.AsType[*hal.VendorError](err); !ok || e.Code != cann.Again {
		c.comm = 0
	}
	return err
}

// release frees everything. The thread is idle and the device has finished, so a failure here endangers no memory
// of the caller's, and is only logged.
func (c *conn) release() {
	var err error
	if c.comm != 0 {
		err = c.thread.run(context.Background(), c.destroy)
	}
	c.released = true
	c.thread.stop()
	if c.holdsTable {
		tablesInUse.Delete(c.device.c.ordinal)
	}
	for _, b := range c.spare {
		err = errors.Join(err, b.free())
	}
	if err = errors.Join(err, c.program.freeScratch(), c.device.Close()); err != nil {
		c.logger.Warn("ccl: cannot release all of an HCCL communicator", "rank", c.rank, "error", err)
	}
}
