package memory

import (
	"fmt"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

// block is one result of Alloc.
type block struct {
	hal.Mem
	users       atomic.Int64 // leases; negative once it is freed
	interrupted atomic.Bool  // a Copy was cut short, and the device may still carry it out
	_           [64]byte     // keeps another goroutine rank's count off this cache line
}

const freed = math.MinInt64 / 2

func (b *block) contains(addr uintptr) bool { return b != nil && addr-b.Addr < uintptr(b.Size) }

// Lease keeps the blocks that one call uses from being freed. It implements call.Memory, for one goroutine at a time.
// Used again for the same buffers, it takes no lock.
type Lease struct {
	memory *Memory
	blocks []*block // past their length are those of the last use
}

// NewLease returns a Lease that has nothing yet.
func (m *Memory) NewLease() Lease { return Lease{memory: m} }

// Resolve implements call.Memory.
func (l *Lease) Resolve(addr uintptr, size int) (unsafe.Pointer, error) {
	b := l.take(addr)
	switch {
	case b == nil && l.memory.device != nil:
		return nil, nil // a framework's memory
	case b == nil:
		return nil, fmt.Errorf("is at %#x, which is not memory from this rank's Alloc, or was freed", addr)
	}
	offset := int(addr - b.Addr)
	if size > b.Size-offset {
		return nil, fmt.Errorf("runs %d bytes past the end of its allocation", size-(b.Size-offset))
	}
	if b.Ptr == nil {
		return nil, nil
	}
	return unsafe.Add(b.Ptr, offset), nil
}

// take adds the block that contains addr to the lease, and returns it, or nil if there is none.
func (l *Lease) take(addr uintptr) *block {
	n := len(l.blocks)
	if n > 0 && l.blocks[n-1].contains(addr) {
		return l.blocks[n-1]
	}
	if n < cap(l.blocks) {
		if b := l.blocks[:n+1][n]; b.contains(addr) && b.users.Add(1) > 0 {
			l.blocks = l.blocks[:n+1]
			return b
		}
	}
	m := l.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.search(addr)
	if i < 0 || !m.blocks[i].contains(addr) {
		return nil
	}
	m.blocks[i].users.Add(1)
	l.blocks = append(l.blocks, m.blocks[i])
	return m.blocks[i]
}

// Release gives up all that the lease has.
func (l *Lease) Release() {
	for _, b := range l.blocks {
		b.users.Add(-1)
	}
	l.blocks = l.blocks[:0]
}
