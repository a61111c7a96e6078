// Package memory is a rank's device memory, which its related communicators share. It has its own lock.
package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/engine/shm"
)

// Memory comes from a device, or else from Heap. Its methods may be called from any goroutine.
type Memory struct {
	Heap shm.Heap

	device hal.Device
	copier *scratch.Copier
	calls  sync.WaitGroup        // that use the device or the heap
	spare  atomic.Pointer[Lease] // of the last Copy, so that the next allocates nothing

	mu      sync.Mutex
	blocks  []*block // by address
	holds   int
	pending []*block // freed during a hold
	leaked  []*block // freed after a Copy that was cut short, and kept until Close
	closed  bool
}

// SetDevice makes d the source of memory, and takes it over. It comes before any other call.
func (m *Memory) SetDevice(d hal.Device) { m.device, m.copier = d, scratch.NewCopier(d) }

// Device returns the device, or nil.
func (m *Memory) Device() hal.Device { return m.device }

// begin keeps Close waiting until m.calls.Done.
func (m *Memory) begin() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return health.ErrClosed
	}
	m.calls.Add(1)
	return nil
}

// search returns the index of the last block that begins at or before addr, or -1.
func (m *Memory) search(addr uintptr) int {
	i, found := slices.BinarySearchFunc(m.blocks, addr, func(b *block, addr uintptr) int { return cmp.Compare(b.Addr, addr) })
	if found {
		return i
	}
	return i - 1
}

// Alloc returns the address of size zeroed bytes.
func (m *Memory) Alloc(size int) (uintptr, error) {
	if err := m.begin(); err != nil {
		return 0, err
	}
	defer m.calls.Done()
	b := &block{Mem: hal.Mem{Size: size}}
	var err error
	if m.device != nil {
		b.Addr, err = m.device.Alloc(size)
	} else {
		var data []byte
		data, err = m.Heap.Alloc(size)
		b.Mem = hal.HostMem(data)
		b.Addr = uintptr(b.Ptr)
	}
	if err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.blocks = slices.Insert(m.blocks, m.search(b.Addr)+1, b)
	return b.Addr, nil
}

// Free releases a whole result of Alloc that no Lease has.
func (m *Memory) Free(buffer *call.Buffer) error {
	if err := m.begin(); err != nil {
		return err
	}
	defer m.calls.Done()
	lease := m.NewLease()
	whole, err := buffer.Mem("the buffer", &lease)
	if lease.Release(); err != nil || whole.Size == 0 && buffer.Addr == 0 {
		return err
	}
	unused, err := m.remove(whole)
	return cmp.Or(err, m.release(unused))
}

// remove takes a block out of the list, and returns it unless it has to be kept.
func (m *Memory) remove(whole hal.Mem) ([]*block, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.search(whole.Addr)
	if i < 0 || m.blocks[i].Addr != whole.Addr || m.blocks[i].Size != whole.Size {
		return nil, fmt.Errorf("%w: the buffer is not a whole result of Alloc, or was freed already", hal.ErrInvalid)
	}
	b := m.blocks[i]
	if !b.users.CompareAndSwap(0, freed) {
		return nil, fmt.Errorf("%w: the buffer is in use by a call that has not finished", hal.ErrInvalid)
	}
	switch m.blocks = slices.Delete(m.blocks, i, i+1); {
	case b.interrupted.Load():
		m.leaked = append(m.leaked, b)
	case m.holds > 0 && m.device != nil:
		m.pending = append(m.pending, b)
	default:
		return []*block{b}, nil
	}
	return nil, nil
}

func (m *Memory) release(blocks []*block) (err error) {
	free := m.Heap.Free
	if m.device != nil {
		free = m.device.Free
	}
	for _, b := range blocks {
		err = errors.Join(err, free(b.Addr))
	}
	return err
}

// Hold puts off freeing until the matching Unhold, as the device may still be running the work of a failed call.
func (m *Memory) Hold() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holds++
}

// Unhold ends a Hold. The last frees what was put off.
func (m *Memory) Unhold() error {
	if err := m.begin(); err != nil {
		return err
	}
	defer m.calls.Done()
	var unused []*block
	m.mu.Lock()
	if m.holds--; m.holds == 0 {
		unused, m.pending = m.pending, nil
	}
	m.mu.Unlock()
	return m.release(unused)
}

// Copy copies src to dst.
func (m *Memory) Copy(ctx context.Context, dst, src *call.Buffer) error {
	if err := m.begin(); err != nil {
		return err
	}
	defer m.calls.Done()
	lease := m.spare.Swap(nil)
	if lease == nil {
		lease = new(m.NewLease())
	}
	defer m.spare.Store(lease)
	defer lease.Release()
	to, from, _, err := call.Pair(dst, src, lease)
	switch {
	case err != nil:
		return err
	case dst.Len != src.Len:
		return fmt.Errorf("%w: dst has %d elements, but src has %d", hal.ErrInvalid, dst.Len, src.Len)
	case ctx.Err() != nil:
		return ctx.Err()
	case to.Size == 0 || to.Ptr != nil && from.Ptr != nil:
		copy(to.Bytes(), from.Bytes())
		return nil
	}
	if err = m.copier.Copy(ctx, to, from); err != nil {
		for _, b := range lease.blocks {
			b.interrupted.Store(true)
		}
	}
	return err
}

// Close releases all memory, and the device. If a copy that was cut short may still be running, it fails with
// scratch.ErrBusy and can be called again.
func (m *Memory) Close() (err error) {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.calls.Wait()
	if m.device != nil {
		if err = m.copier.Close(); errors.Is(err, scratch.ErrBusy) {
			return err
		}
	}
	err = errors.Join(err, m.release(slices.Concat(m.blocks, m.pending, m.leaked)))
	if m.device != nil {
		err = errors.Join(err, m.device.Close())
	}
	return errors.Join(err, m.Heap.Close())
}
