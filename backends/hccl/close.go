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

	"github.com/ccl/ccl/hal"
)

// closeGrace is how long Close and Abort wait for unfinished work.
const closeGrace = 3 * time.Second

var (
	errLinking = fmt.Errorf("%w: a call is waiting inside HCCL for a peer to connect, and cannot be stopped; it gives up "+
		"20 s after HCCL_CONNECT_TIMEOUT, and then Close can be called again", hal.ErrBackend)
	errBusy = fmt.Errorf("%w: the NPU is still running this communicator's work, and keeps its memory until the peers "+
		"catch up; Close can be called again", hal.ErrBackend)
)

func (c *conn) Close() error {
	if c.closed {
		return nil
	}
	if err := c.stop(); err != nil {
		return err
	}
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.thread.await()
	c.release()
	return nil
}

// stop returns nil once the device has finished with the communicator, or has been made to.
func (c *conn) stop() error {
	c.setBroken()
	attempt := abortAttempt{force: c.forceAbort}
	var refusal error
	for start := time.Now(); ; pause(start) {
		c.mu.Lock()
		err := c.drain()
		c.mu.Unlock()
		switch {
		case err == nil:
			return nil
		case time.Since(start) > closeGrace:
			return c.explainBusy(err, refusal)
		case c.canAbort():
			refusal = attempt.try()
		}
	}
}

func pause(start time.Time) { time.Sleep(time.Since(start)/16 + time.Millisecond) }

// explainBusy words what drain returned, given why there was no abort.
func (c *conn) explainBusy(err, refusal error) error {
	_, failed := errors.AsType[*hal.VendorError](err)
	switch {
	case errors.Is(err, errLinking):
		return err
	case refusal != nil:
		return fmt.Errorf("%w; it was not aborted: %s", err, refusal.Error())
	case failed:
		return fmt.Errorf("%w; this NPU has stopped and cannot be aborted, so exit the process to release it", err)
	}
	return fmt.Errorf("%w; this NPU cannot abort, so with a dead peer exit the process, or else the work fails after "+
		"HCCL_EXEC_TIMEOUT", err)
}

// drain returns nil if no call is running and the device has finished every batch. mu is held.
// After a task has failed, every query does too. That does not show that the context's other streams have stopped.
func (c *conn) drain() error {
	for c.done < c.last {
		var done uintptr
		var err error
		if b := c.pending[(c.done+1)%maxPending]; b.marked {
			done, err = result(C.cann_poll_event(c.device.c, b.c.event, 0))
		} else {
			done, err = result(C.cann_poll_stream(c.device.c, b.c.stream))
		}
		if err != nil {
			return err
		}
		if done == 0 {
			break
		}
		c.retire(c.done + 1)
	}
	switch {
	case c.call == linking:
		// HcclCommDestroy would end that call, but frees its memory without waiting for it to return.
		return errLinking
	case c.call == queuing || c.done < c.last:
		return errBusy
	}
	return nil
}

// release gives up one hold, and the last frees everything. The thread is idle and the device has finished, so a
// failure here endangers no memory of the caller's, and is only logged.
func (c *conn) release() {
	if c.holds.Add(-1) != 0 {
		return
	}
	var err error
	if c.comm != 0 {
		err = c.thread.run(context.Background(), func() error {
			defer c.holdOffAborts()()
			return check(C.cann_destroy(c.device.c, c.comm))
		})
	}
	c.leaveProcess()
	c.thread.stop()
	if c.holdsTable {
		tablesInUse.Delete(c.device.c.ordinal)
	}
	if c.parent != nil {
		c.parent.release()
	}
	for _, b := range c.spare {
		err = errors.Join(err, b.free())
	}
	if err = errors.Join(err, c.program.freeScratch(), c.device.Close()); err != nil {
		c.logger.Warn("ccl: cannot release all of an HCCL communicator", "rank", c.rank, "error", err)
	}
}
