package comm

import (
	"fmt"

	"github.com/ccl/ccl/hal"
)

// perThreadStream is the handle of cudaStreamPerThread and hipStreamPerThread.
const perThreadStream hal.Stream = 2

var errPerThread = fmt.Errorf("%w: on a GPU the handle 2 is the per-thread stream, which is another one on each thread, "+
	"and goroutines move between threads; pass 0, or a stream that you created", hal.ErrInvalid)

// checkStreamLocked asks the device about stream. A backend without streams refuses the handle that GPUs' backends do.
func (c *Comm) checkStreamLocked(stream hal.Stream) error {
	if !c.chain.Streams && stream == perThreadStream {
		return errPerThread
	}
	if checker, can := c.memory.Device().(hal.StreamChecker); can && c.chain.Streams && c.health.Usable() {
		return checker.CheckStream(stream)
	}
	return nil
}

// HasDevice reports whether the backend has opened an accelerator for this rank.
func (c *Comm) HasDevice() bool { return c.memory.Device() != nil }
