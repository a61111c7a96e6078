package comm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// block is one result of Alloc.
type block struct {
	hal.Mem
	copies int  // calls of Copy that are using it
	spoilt bool // one was cut short, and the device may still carry it out
}

// find returns the index of the block that holds addr, or -1.
func (f *family) find(addr uintptr) int {
	i, end := 0, len(f.blocks) // searched by hand, as every call with device buffers comes here
	for i < end {
		if middle := (i + end) / 2; f.blocks[middle].Addr <= addr {
			i = middle + 1
		} else {
			end = middle
		}
	}
	if i--; i < 0 || addr-f.blocks[i].Addr >= uintptr(f.blocks[i].Size) {
		return -1
	}
	return i
}

func compareBlock(b *block, addr uintptr) int { return cmp.Compare(b.Addr, addr) }

// Resolve implements call.Memory. The mutex is held.
func (f *family) Resolve(addr uintptr, size int) (unsafe.Pointer, error) {
	i := f.find(addr)
	if i < 0 {
		if f.device != nil {
			return nil, nil // a framework's memory
		}
		return nil, fmt.Errorf("is at %#x, which is not memory from this rank's Alloc, or was freed", addr)
	}
	b := f.blocks[i]
	offset := int(addr - b.Addr)
	if size > b.Size-offset {
		return nil, fmt.Errorf("runs %d bytes past the end of its allocation", size-(b.Size-offset))
	}
	if b.Ptr == nil {
		return nil, nil
	}
	return unsafe.Add(b.Ptr, offset), nil
}

// use keeps the family's memory and device from being released until done is called. The mutex is held.
func (c *Comm) use() error {
	if c.closed {
		return errClosed
	}
	c.copying++
	return nil
}

func (f *family) done() {
	f.copying--
	f.changed.Broadcast()
}

// Alloc returns the address of n zeroed elements of device memory, or 0 if n is.
func (c *Comm) Alloc(n int, t hal.DType) (uintptr, error) {
	if t.Size() == 0 {
		return 0, fmt.Errorf("%w: %v is not one of the DType constants", hal.ErrInvalid, t)
	}
	if n < 0 || n > math.MaxInt/t.Size() {
		return 0, fmt.Errorf("%w: cannot allocate %d elements of %v", hal.ErrInvalid, n, t)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.use(); err != nil {
		return 0, err
	}
	defer c.done()
	if n == 0 {
		return 0, nil
	}
	c.mu.Unlock()
	b, err := c.acquire(n * t.Size())
	c.mu.Lock()
	if err != nil {
		return 0, classify(err)
	}
	i, _ := slices.BinarySearchFunc(c.blocks, b.Addr, compareBlock)
	c.blocks = slices.Insert(c.blocks, i, b)
	return b.Addr, nil
}

func (f *family) acquire(size int) (*block, error) {
	if f.device != nil {
		addr, err := f.device.Alloc(size)
		return &block{Mem: hal.Mem{Addr: addr, Size: size}}, err
	}
	data, err := f.heap.Alloc(size)
	m := hal.HostMem(data)
	m.Addr = uintptr(m.Ptr)
	return &block{Mem: m}, err
}

func (f *family) release(b *block) error {
	if f.device != nil {
		return classify(f.device.Free(b.Addr))
	}
	return classify(f.heap.Free(b.Addr))
}

// Free releases a whole result of Alloc that no call is using.
func (c *Comm) Free(buffer *call.Buffer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.use(); err != nil {
		return err
	}
	defer c.done()
	m, err := buffer.Mem("the buffer", c.family)
	if err != nil || m.Size == 0 && buffer.Addr == 0 {
		return err
	}
	i := c.find(m.Addr)
	if i < 0 || c.blocks[i].Addr != m.Addr || c.blocks[i].Size != m.Size {
		return fmt.Errorf("%w: the buffer is not a whole result of Alloc, or was freed already", hal.ErrInvalid)
	}
	b := c.blocks[i]
	if c.inUse(b) {
		return fmt.Errorf("%w: the buffer is in use by a call that has not finished", hal.ErrInvalid)
	}
	c.blocks = slices.Delete(c.blocks, i, i+1)
	if b.spoilt {
		c.spoilt = append(c.spoilt, b)
		return nil
	}
	if c.stuck() {
		c.retired = append(c.retired, b)
		return nil
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.release(b)
}

func (f *family) inUse(b *block) bool {
	for _, c := range f.members {
		if c.calling && c.own.Uses(b.Mem) || slices.ContainsFunc(c.jobs.all(), func(j *job) bool { return j.Uses(b.Mem) }) {
			return true
		}
	}
	return b.copies > 0
}

// Copy copies src to dst on this rank.
func (c *Comm) Copy(ctx context.Context, dst, src *call.Buffer) error {
	if ctx == nil {
		return errNilContext
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.use(); err != nil {
		return err
	}
	defer c.done()
	to, from, _, err := call.Pair(dst, src, c.family)
	if err != nil {
		return err
	}
	if dst.Len != src.Len {
		return fmt.Errorf("%w: dst has %d elements, but src has %d", hal.ErrInvalid, dst.Len, src.Len)
	}
	if err := ctx.Err(); err != nil && !wasReleased(ctx) {
		return err
	}
	for _, addr := range [...]uintptr{to.Addr, from.Addr} {
		if i := c.find(addr); i >= 0 {
			c.blocks[i].copies++
		}
	}
	c.mu.Unlock()
	err = c.copy(ctx, to, from)
	c.mu.Lock()
	for _, addr := range [...]uintptr{to.Addr, from.Addr} {
		if i := c.find(addr); i >= 0 && c.blocks[i].copies > 0 {
			c.blocks[i].copies--
			c.blocks[i].spoilt = c.blocks[i].spoilt || err != nil
		}
	}
	return err
}

func (f *family) copy(ctx context.Context, to, from hal.Mem) error {
	if to.Size == 0 || to.Ptr != nil && from.Ptr != nil {
		copy(to.Bytes(), from.Bytes())
		return nil
	}
	ctx, cancel := f.limit(ctx)
	defer cancel()
	return classify(f.copier.Copy(ctx, to, from))
}
