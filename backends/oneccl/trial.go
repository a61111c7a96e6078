//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// trialBytes is room for the trial's int64 and for its sum.
const trialBytes = 16

// trial shows that the new communicator moves data, by a sum over its ranks into other memory. oneCCL's null plug-in,
// which it picks by itself when no other can run, and its stub backend report success and do nothing.
// It runs on the conn's thread, and so can outlast Open and free its memory then.
func (c *conn) trial(size int) error {
	sum := c.sumOnHost
	if c.device != nil {
		sum = c.sumOnDevice
	}
	var values [trialBytes]byte
	binary.NativeEndian.PutUint64(values[:], uint64(c.rank+1))
	if err := sum(values[:]); err != nil {
		return err
	}
	if got, want := binary.NativeEndian.Uint64(values[8:]), uint64(size*(size+1)/2); got != want {
		return fmt.Errorf("%w: oneCCL reports success but does not do the work: a trial sum gave %d, not %d; "+
			"it may have loaded its null plug-in, so check CCL_PLUGIN and CCL_BACKEND, and run with CCL_LOG_LEVEL=info",
			hal.ErrUnavailable, got, want)
	}
	return nil
}

// issueSum sums the first half of m into the second.
func (c *conn) issueSum(m hal.Mem, queue hal.Stream) error {
	step := &dl.Make[C.one_step](1)[0]
	defer dl.Free(step)
	*step = stepOf(&hal.Op{Kind: hal.AllReduce, DType: hal.Int64, Reduce: hal.Sum, Count: 1}, m.Slice(8, 16), m.Slice(0, 8))
	batch := C.one_batch{api: c.lib.api, comm: c.batch.comm, queue: C.one_handle(queue), steps: step, length: 1}
	_, err := initialize(func() C.one_status { return C.one_issue(&batch) })
	return err
}

func (c *conn) sumOnHost(values []byte) error {
	memory := dl.Make[byte](trialBytes)
	defer dl.Free(&memory[0])
	copy(memory, values)
	err := c.issueSum(hal.HostMem(memory), 0)
	copy(values, memory)
	return err
}

func (c *conn) sumOnDevice(values []byte) (err error) {
	d := c.device
	queue, err := d.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.FreeStream(queue)) }()
	pinned, err := d.AllocPinned(trialBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.FreePinned(pinned)) }()
	addr, err := d.Alloc(trialBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Free(addr)) }()

	copy(pinned, values)
	host, memory := hal.HostMem(pinned), hal.Mem{Addr: addr, Size: trialBytes}
	if err = d.Copy(queue, memory, host); err == nil {
		err = c.issueSum(memory, queue)
	}
	if err == nil {
		err = d.Copy(queue, host, memory)
	}
	err = errors.Join(err, d.Sync(context.Background(), queue))
	copy(values, pinned)
	return err
}
