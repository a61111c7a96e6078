// Package shm is the memory that the ranks of one host share, and the system calls for waiting on it.
//
// A job has one File per host. Each rank owns a vast range of its offsets and never maps one for a second purpose,
// so an offset names the same mapping to every rank for as long as the job lasts.
package shm

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/internal/engine/cgroup"
)

// assumedMemory stands for the host's memory where that is not known.
const assumedMemory = 1 << 42

// private counts the bytes that this process's heaps have handed out and that no File's account shows.
var private atomic.Int64

func pages(size int) int {
	page := os.Getpagesize()
	return (size + page - 1) / page * page
}

// Heap hands out one rank's memory: from the host's File once Share was called, and otherwise private.
// Its zero value is ready, and its methods may be called from any goroutine.
type Heap struct {
	mu      sync.Mutex
	chunks  []*chunk // by address
	classes map[int]*class
	shared  *shared
}

// class is the chunks whose cells have one size.
type class struct {
	cell  int      // bytes
	cells int      // in all its chunks
	open  []*chunk // those with a free cell
}

// chunk is one mapping, cut into cells that each hold an allocation. A process may have only some 65,000 mappings.
type chunk struct {
	class  *class
	data   []byte
	offset int64 // in the File, or 0 if the chunk is private
	sizes  []int // of each cell's allocation, in whole pages; 0 if it is free
	free   []int // cells
}

func (c *chunk) compare(addr uintptr) int { return cmp.Compare(address(c.data), addr) }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// find returns the index of the chunk that holds addr, and where in that chunk addr is.
func (h *Heap) find(addr uintptr) (i, at int, found bool) {
	if i, found = slices.BinarySearchFunc(h.chunks, addr, (*chunk).compare); !found {
		i--
	}
	if i < 0 || addr-address(h.chunks[i].data) >= uintptr(len(h.chunks[i].data)) {
		return 0, 0, false
	}
	return i, int(addr - address(h.chunks[i].data)), true
}

// classOf rounds whole pages up by at most an eighth, or 8 MiB. Pages that are never touched cost nothing.
func (h *Heap) classOf(size int) *class {
	step := min(1<<bits.Len(uint(size))/16, 8<<20)
	cell := (size + step - 1) / step * step
	if h.classes[cell] == nil {
		if h.classes == nil {
			h.classes = map[int]*class{}
		}
		h.classes[cell] = &class{cell: cell}
	}
	return h.classes[cell]
}

// grow gives a class a quarter more cells, or a GiB of them, so that many allocations need few mappings.
func (h *Heap) grow(cl *class) (err error) {
	cells := 1 + min(cl.cells/4, 1<<30/cl.cell)
	c := &chunk{class: cl, sizes: make([]int, cells), free: make([]int, cells)}
	if h.shared != nil {
		c.offset = h.shared.chunks.take(cells * cl.cell)
	}
	if c.offset == 0 {
		c.data, err = mapPrivate(cells * cl.cell)
	} else if c.data, err = h.shared.file.mmap(c.offset, cells*cl.cell); err == nil {
		h.shared.mine().mapped.Add(int64(len(c.data)))
	}
	if err != nil {
		return err
	}
	for i := range c.free {
		c.free[i] = cells - 1 - i
	}
	i, _ := slices.BinarySearchFunc(h.chunks, address(c.data), (*chunk).compare)
	h.chunks, cl.open = slices.Insert(h.chunks, i, c), append(cl.open, c)
	cl.cells += cells
	return nil
}

// count adds to the bytes that the heap has handed out, and returns those of all the heaps that it knows of.
func (h *Heap) count(bytes int) int64 {
	if h.shared == nil {
		return private.Add(int64(bytes))
	}
	h.shared.mine().used.Add(int64(bytes))
	used, _ := h.shared.totals()
	return used + private.Load()
}

// countIn is count for the heaps that are under one cgroup's limit, as this one is.
func (h *Heap) countIn(group uint64) int64 {
	if h.shared == nil {
		return private.Load()
	}
	h.shared.mine().group.Store(group)
	return h.shared.usedIn(group) + private.Load()
}

// limits is replaced in tests.
var limits = cgroup.Current

// check returns an error unless the host and the cgroup have room for size bytes, which are counted already or not at all.
func (h *Heap) check(size int, counted int64) error {
	ram, swap := HostMemory()
	if limit, held := int64(cmp.Or(ram+swap, assumedMemory)), h.count(0)-counted; int64(size) > limit-held {
		return fmt.Errorf("out of memory: %d bytes wanted, the host's ranks hold %d, and the host has %d", size, held, limit)
	}
	if limit := limits().Total(int64(swap)); limit.Amount > 0 {
		if held := h.countIn(limit.Group) - counted; int64(size) > limit.Amount-held {
			return fmt.Errorf("out of memory: %d bytes wanted, the ranks of this container or job hold %d, and its cgroup allows %d", size, held, limit.Amount)
		}
	}
	return nil
}

// admit counts size bytes as handed out, unless there is no room for them.
// Mapping them would succeed, and touching the pages would then get some process killed.
func (h *Heap) admit(size int) error {
	err := h.check(size, 0)
	if err != nil && h.shared != nil {
		err = cmp.Or(h.shared.collect(true), h.check(size, 0))
	}
	if err != nil {
		return err
	}
	// Two ranks that ask at once must see each other, so each adds before it looks again.
	h.count(pages(size))
	if err = h.check(size, int64(pages(size))); err != nil {
		h.count(-pages(size))
	}
	return err
}

// Alloc returns size zeroed bytes, outside the Go heap and aligned to a page. size is positive.
func (h *Heap) Alloc(size int) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.admit(size); err != nil {
		return nil, err
	}
	cl := h.classOf(pages(size))
	if len(cl.open) == 0 {
		err := h.grow(cl)
		if err != nil && h.shared != nil && h.shared.views.dropUnused() {
			err = h.grow(cl)
		}
		if err != nil {
			h.count(-pages(size))
			return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
		}
	}
	c := cl.open[len(cl.open)-1]
	cell := c.free[len(c.free)-1]
	if c.free = c.free[:len(c.free)-1]; len(c.free) == 0 {
		cl.open = cl.open[:len(cl.open)-1]
	}
	c.sizes[cell] = pages(size)
	return c.data[cell*cl.cell:][:size:size], nil
}

// Free releases the memory that Alloc returned at addr.
func (h *Heap) Free(addr uintptr) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, at, found := h.find(addr)
	if !found || at%h.chunks[i].class.cell != 0 || h.chunks[i].sizes[at/h.chunks[i].class.cell] == 0 {
		return fmt.Errorf("%#x was not allocated", addr)
	}
	c, cl := h.chunks[i], h.chunks[i].class
	cell, last := at/cl.cell, len(c.free) == len(c.sizes)-1
	if c.offset != 0 {
		if err := h.shared.file.discard(c.offset+int64(at), int64(cl.cell)); err != nil {
			return err
		}
	} else if !last {
		zeroPrivate(c.data[at:][:c.sizes[cell]])
	}
	h.count(-c.sizes[cell])
	if c.sizes[cell], c.free = 0, append(c.free, cell); len(c.free) == 1 {
		cl.open = append(cl.open, c)
	}
	if !last {
		return nil
	}

	h.chunks = slices.Delete(h.chunks, i, i+1)
	cl.open = slices.DeleteFunc(cl.open, func(other *chunk) bool { return other == c })
	cl.cells -= len(c.sizes)
	if c.offset != 0 {
		h.shared.mine().mapped.Add(-int64(len(c.data)))
	}
	return unmap(c.data)
}

// Close gives up the file. Everything has been freed, and every Segment detached.
func (h *Heap) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shared == nil {
		return nil
	}
	s := h.shared
	h.shared = nil
	s.stop()
	s.views.dropUnused()
	return errors.Join(s.collect(false), unmap(s.header), s.file.Close())
}

// Ref tells another process where a run of bytes is: within which mapping, and where in that.
type Ref struct {
	Block, BlockSize int64
	Start, Size      int64
}

// Locate returns the Ref of b, if b is in this heap and other processes can reach it.
func (h *Heap) Locate(b []byte) (Ref, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, at, found := h.find(address(b))
	if !found || h.chunks[i].offset == 0 || len(b) > len(h.chunks[i].data)-at {
		return Ref{}, false
	}
	return Ref{h.chunks[i].offset, int64(len(h.chunks[i].data)), int64(at), int64(len(b))}, true
}
