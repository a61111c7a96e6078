//go:build (nccl || rccl || mccl) && cgo

package xccl

// #include "xccl.h"
import "C"

import (
	"context"
	"runtime"
	"time"
)

// onOwnThread starts work on a thread that nothing else uses meanwhile. If work fails the thread is discarded, since
// a failed CommInitRankConfig or CommDestroy can leave a group open there, which would swallow all later calls.
func onOwnThread(work func() error) {
	go func() {
		runtime.LockOSThread()
		if work() == nil {
			runtime.UnlockOSThread()
		}
	}()
}

// detach runs work, which may wait for peers inside the library, on a thread of its own. It returns work's result, or
// leaves it running when ctx ends. The conn must be aborted after an error, and that stops the work.
func (c *conn) detach(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	c.calling.Lock()
	onOwnThread(func() error {
		defer c.calling.Unlock()
		err := c.untilEnd.Err()
		if err == nil {
			err = work()
		}
		if err == nil {
			c.device.lib.dismissWarning()
		}
		result <- err
		if c.holdsThread() {
			<-c.untilEnd.Done()
			c.endHere(C.XCCL_ABORT)
		}
		return err
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitCall waits until no work of detach is running.
func (c *conn) awaitCall() {
	c.calling.Lock()
	defer c.calling.Unlock()
}

// waitAtMost runs wait, and leaves it running after limit.
func waitAtMost(limit time.Duration, wait func()) {
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		wait()
	}()
	select {
	case <-returned:
	case <-time.After(limit):
	}
}
