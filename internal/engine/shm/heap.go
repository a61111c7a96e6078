// Package shm is the memory that the ranks of one host share, and the system calls for waiting on it.
//
// A job has one File per host. Each rank owns a vast range of its offsets and never uses one twice,
// so an offset names the same memory to every rank for as long as the job lasts.
package shm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"unsafe"
)

const (
	fileSize      int64  = 1 << 62
	assumedMemory uint64 = 1 << 42
)

func pages(size int) int64 {
	page := int64(os.Getpagesize())
	return (int64(size) + page - 1) / page * page
}

// Heap hands out one rank's memory: from the host's File once Share was called, and otherwise private.
// Its zero value is ready, and its methods may be called from any goroutine.
type Heap struct {
	mu        sync.Mutex
	file      *File
	next, end int64   // this rank's unused offsets
	blocks    []block // by address
	used      uint64
}

type block struct {
	data   []byte
	offset int64
}

func (b block) compare(addr uintptr) int { return cmp.Compare(address(b.data), addr) }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Share gives the heap the host's file, of which it is user number index out of users. It precedes any Alloc.
func (h *Heap) Share(file *File, index, users int) {
	share := fileSize / int64(users) &^ (1<<30 - 1)
	h.file, h.next, h.end = file, int64(index)*share, int64(index+1)*share
}

// File returns the host's file, or nil if the heap is private.
func (h *Heap) File() *File { return h.file }

// Reserve sets aside size bytes of the file, which cost nothing until they are touched.
func (h *Heap) Reserve(size int) (offset int64, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reserve(size)
}

func (h *Heap) reserve(size int) (int64, error) {
	if pages(size) > h.end-h.next {
		return 0, errors.New("out of shared address space")
	}
	h.next += pages(size)
	return h.next - pages(size), nil
}

// Alloc returns size zeroed bytes, outside the Go heap and aligned to a page.
func (h *Heap) Alloc(size int) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// Mapping would succeed, and touching the pages would then get the process killed.
	ram, swap := HostMemory()
	if limit := cmp.Or(ram+swap, assumedMemory); h.used+uint64(size) > limit {
		return nil, fmt.Errorf("out of memory: %d bytes wanted, %d held, and the host has %d", size, h.used, limit)
	}
	var b block
	var err error
	if h.file == nil {
		b.data, err = mapPrivate(size)
	} else if b.offset, err = h.reserve(size); err == nil {
		b.data, err = h.file.Map(b.offset, size)
	}
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	i, _ := slices.BinarySearchFunc(h.blocks, address(b.data), block.compare)
	h.blocks = slices.Insert(h.blocks, i, b)
	h.used += uint64(size)
	return b.data, nil
}

// Free releases the memory that Alloc returned at addr.
func (h *Heap) Free(addr uintptr) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := slices.BinarySearchFunc(h.blocks, addr, block.compare)
	if !found {
		return fmt.Errorf("%#x was not allocated", addr)
	}
	b := h.blocks[i]
	h.blocks = slices.Delete(h.blocks, i, i+1)
	h.used -= uint64(len(b.data))
	err := Unmap(b.data)
	if h.file != nil {
		err = errors.Join(err, h.file.Discard(b.offset, len(b.data)))
	}
	return err
}

// Close gives up the file. Everything has been freed.
func (h *Heap) Close() error {
	if h.file == nil {
		return nil
	}
	return h.file.Close()
}

// Ref tells another process where a run of bytes is: within which allocation, and where in that.
type Ref struct {
	Block, BlockSize int64
	Start, Size      int64
}

// Locate returns the Ref of b, if b is in this heap and the heap is shared.
func (h *Heap) Locate(b []byte) (Ref, bool) {
	if h.file == nil {
		return Ref{}, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := slices.BinarySearchFunc(h.blocks, address(b), block.compare)
	if !found {
		i--
	}
	if i < 0 {
		return Ref{}, false
	}
	in := h.blocks[i]
	start := address(b) - address(in.data)
	if start+uintptr(len(b)) > uintptr(len(in.data)) {
		return Ref{}, false
	}
	return Ref{in.offset, int64(len(in.data)), int64(start), int64(len(b))}, true
}
