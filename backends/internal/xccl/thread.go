//go:build (nccl || rccl || mccl) && cgo

package xccl

import (
	"context"
	"runtime"
	"time"
)

// cleanUpPatience is how long a cancelled call waits for its thread to tidy up.
const cleanUpPatience = time.Second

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

// detach runs work with onOwnThread and returns its result, or gives it up soon after ctx ends.
// If work succeeds after that, undo follows it.
func detach(ctx context.Context, work func() error, undo func()) error {
	result, givenUp := make(chan error), make(chan struct{})
	onOwnThread(func() error {
		err := work()
		select {
		case result <- err:
			return err
		case <-givenUp:
			if err == nil {
				undo()
			}
			return ctx.Err()
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(cleanUpPatience):
		close(givenUp)
		return ctx.Err()
	}
}

func closedWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}
