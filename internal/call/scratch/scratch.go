// Package scratch is the memory that calls use on the way, on the device and on the host, and the copies between them.
//
// Freeing device or pinned memory waits for the kernels of every device in the process, and those may be waiting for
// this rank's next call. So such memory only grows, by doubling, and is freed when its owner closes.
package scratch

import (
	"errors"
	"math/bits"

	"github.com/ccl/ccl/hal"
)

// Device is device memory that is used again from call to call. Its zero value is ready.
type Device struct {
	last   hal.Mem
	blocks []uintptr // the last, and those that it outgrew
}

// Take returns size bytes on d with any contents. What it returned before stays valid until Free.
func (s *Device) Take(d hal.Device, size int) (hal.Mem, error) {
	if size > s.last.Size {
		grown := grow(s.last.Size, size)
		addr, err := d.Alloc(grown)
		if err != nil {
			return hal.Mem{}, err
		}
		s.last, s.blocks = hal.Mem{Addr: addr, Size: grown}, append(s.blocks, addr)
	}
	return s.last.Slice(0, size), nil
}

// Free releases all the memory, which no queued work may be using.
func (s *Device) Free(d hal.Device) error {
	var err error
	for _, addr := range s.blocks {
		err = errors.Join(err, d.Free(addr))
	}
	*s = Device{}
	return err
}

// hostKept is the most bytes that a Host is worth keeping between calls.
const hostKept = 64 << 20

// Host is Go memory that is used again from call to call. Its zero value is ready.
type Host struct{ bytes []byte }

// Take returns size bytes with any contents, aligned for every type.
func (h *Host) Take(size int) []byte {
	if len(h.bytes) < size {
		h.bytes = make([]byte, roundUp(size))
	}
	return h.bytes[:size]
}

// Trim lets go of the memory if it is large.
func (h *Host) Trim() {
	if len(h.bytes) > hostKept {
		h.bytes = nil
	}
}

// grow returns the size of the block that follows one of old bytes, so that all earlier ones together are smaller.
func grow(old, need int) int { return max(2*old, roundUp(need)) }

// roundUp adds at most a quarter to a large size, which is enough to make growth rare.
func roundUp(size int) int {
	step := max(4096, 1<<bits.Len(uint(size))/8)
	return (size + step - 1) / step * step
}
