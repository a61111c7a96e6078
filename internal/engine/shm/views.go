package shm

import (
	"container/list"
	"fmt"
	"sync"
)

// A rank is not told when a peer frees a chunk, so it unmaps the views that it has used least recently, once they
// number more than maxViews or are larger than all its peers' chunks together by more than spareViewBytes.
const (
	maxViews       = 8192
	spareViewBytes = 64 << 20
)

// viewCache is the chunks of other ranks that one rank has mapped, for all its communicators.
type viewCache struct {
	mu      sync.Mutex
	byBlock map[int64]*list.Element
	recent  list.List // of *view, the latest first
	bytes   int64
}

type view struct {
	block   int64
	data    []byte
	owner   *account
	holders int
}

// trim unmaps views that nobody holds, until there are at most count of them with at most so many bytes.
func (c *viewCache) trim(count int, bytes int64) {
	for next := c.recent.Back(); next != nil && (c.recent.Len() > count || c.bytes > bytes); {
		element, v := next, next.Value.(*view)
		if next = next.Prev(); v.holders == 0 && unmap(v.data) == nil {
			c.recent.Remove(element)
			delete(c.byBlock, v.block)
			c.bytes -= int64(len(v.data))
		}
	}
}

// dropUnused unmaps all views that nobody holds, and reports whether there were any.
func (c *viewCache) dropUnused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.recent.Len()
	c.trim(0, 0)
	return c.recent.Len() < before
}

// mmap maps part of the file, giving up views if the address space is short.
func (s *shared) mmap(offset int64, size int) ([]byte, error) {
	data, err := s.file.mmap(offset, size)
	if err != nil && s.views.dropUnused() {
		return s.file.mmap(offset, size)
	}
	return data, err
}

// hold returns the view of a chunk, which stays mapped while it has holders.
func (s *shared) hold(block int64, size int) (*view, error) {
	c := &s.views
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.byBlock[block]
	if element == nil {
		user := (block - s.chunksOf(0)) / (2 * s.span)
		if block < s.chunksOf(0) || user >= int64(len(s.accounts)) {
			return nil, fmt.Errorf("offset %d is in no rank's shared memory", block)
		}
		_, mapped := s.totals()
		c.trim(maxViews-1, mapped-s.mine().mapped.Load()+spareViewBytes-int64(size))
		data, err := s.file.mmap(block, size)
		if err != nil {
			c.trim(0, 0)
			if data, err = s.file.mmap(block, size); err != nil {
				return nil, err
			}
		}
		if c.byBlock == nil {
			c.byBlock = map[int64]*list.Element{}
		}
		element = c.recent.PushFront(&view{block: block, data: data, owner: &s.accounts[user]})
		c.byBlock[block] = element
		c.bytes += int64(size)
	}
	c.recent.MoveToFront(element)
	v := element.Value.(*view)
	v.holders++
	return v, nil
}

// Views is the memory of other ranks that one operation is reading. It is for one goroutine at a time.
// The zero Views holds nothing.
type Views struct {
	shared *shared
	held   []heldView
}

type heldView struct {
	*view
	rank int
}

// Views returns Views into the heap's file.
func (h *Heap) Views() Views { return Views{shared: h.shared} }

// Get returns the bytes at ref, which rank gave. They stay mapped until Release.
func (vs *Views) Get(rank int, ref Ref) ([]byte, error) {
	v, err := vs.shared.hold(ref.Block, int(ref.BlockSize))
	if err != nil {
		return nil, err
	}
	vs.held = append(vs.held, heldView{v, rank})
	if ref.Start < 0 || ref.Size < 0 || ref.Size > int64(len(v.data))-ref.Start {
		return nil, fmt.Errorf("%d bytes at %d are outside a mapping of %d", ref.Size, ref.Start, len(v.data))
	}
	return v.data[ref.Start : ref.Start+ref.Size], nil
}

// Gone returns a rank that has ended since it gave a Ref, if there is one. What was read of it may be zeros.
func (vs *Views) Gone() (rank int, found bool) {
	for _, h := range vs.held {
		if h.owner.state.Load() == gone {
			return h.rank, true
		}
	}
	return 0, false
}

// Release ends the use of all that Get has returned.
func (vs *Views) Release() {
	if len(vs.held) == 0 {
		return
	}
	vs.shared.views.mu.Lock()
	defer vs.shared.views.mu.Unlock()
	for _, h := range vs.held {
		h.holders--
	}
	vs.held = vs.held[:0]
}
