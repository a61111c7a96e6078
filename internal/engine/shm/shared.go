package shm

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// collectEvery is how often a heap looks for memory that a process has left behind.
const collectEvery = time.Second

// shared is a heap's use of the host's File. The File begins with an account for each user, and each user then has
// two ranges: one for its chunks, and one for the segments that it reserves.
type shared struct {
	file     *File
	header   []byte
	accounts []account
	me       int
	span     int64 // of one range

	chunks, segments offsets // guarded by Heap.mu
	views            viewCache
	stop             func() // ends the calls of collect

	mu       sync.Mutex
	detached []extent // segments that this user has left, and that others had not
}

// account is what the host's other ranks know of one user.
type account struct {
	used   atomic.Int64  // bytes that Alloc has handed out
	mapped atomic.Int64  // bytes of its chunks
	group  atomic.Uint64 // the cgroup whose limit is over it
	state  atomic.Uint32
	_      [100]byte // a cache line of its own
}

const (
	_       = iota // it has not come, or its system cannot show when it ends
	present        // File.alive tells when it ends
	gone           // it has ended, and its chunks read as zeros or soon will
)

type extent struct{ offset, size int64 }

// offsets is what is left of a range.
type offsets extent

// take returns the offset of size bytes, or 0 if there are not so many.
func (o *offsets) take(size int) int64 {
	n := int64(pages(size))
	if n > o.size {
		return 0
	}
	o.offset, o.size = o.offset+n, o.size-n
	return o.offset - n
}

// Share gives the heap the host's file, of which it is user number index out of users. It precedes any Alloc.
// The heap closes the file, at once if Share fails.
func (h *Heap) Share(file *File, index, users int) error {
	s := &shared{file: file, me: index}
	visible, err := file.markAlive(index)
	if err == nil {
		s.header, err = file.mmap(0, pages(users*int(unsafe.Sizeof(account{}))))
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	s.accounts = unsafe.Slice((*account)(unsafe.Pointer(&s.header[0])), users)
	s.span = (file.size - int64(len(s.header))) / int64(2*users) &^ int64(os.Getpagesize()-1)
	s.chunks, s.segments = offsets{s.chunksOf(index), s.span}, offsets{s.chunksOf(index) + s.span, s.span}
	if visible {
		s.mine().state.Store(present)
	}

	stop := make(chan struct{})
	s.stop = func() { stop <- struct{}{} }
	go func() {
		for tick := time.Tick(collectEvery); ; {
			select {
			case <-tick:
				_ = s.collect(false) // the memory then stays until the job ends, and no call is at fault
			case <-stop:
				return
			}
		}
	}()
	h.shared = s
	return nil
}

// Shared reports whether Share has succeeded.
func (h *Heap) Shared() bool { return h.shared != nil }

func (s *shared) mine() *account          { return &s.accounts[s.me] }
func (s *shared) chunksOf(user int) int64 { return int64(len(s.header)) + int64(2*user)*s.span }

// totals sums the accounts of the users that have not ended.
func (s *shared) totals() (used, mapped int64) {
	for i := range s.accounts {
		if a := &s.accounts[i]; a.state.Load() != gone {
			used, mapped = used+a.used.Load(), mapped+a.mapped.Load()
		}
	}
	return used, mapped
}

// usedIn sums what the users under one cgroup's limit have handed out.
func (s *shared) usedIn(group uint64) (used int64) {
	for i := range s.accounts {
		if a := &s.accounts[i]; a.state.Load() != gone && a.group.Load() == group {
			used += a.used.Load()
		}
	}
	return used
}

// collect returns to the system the chunks of users that have ended, and the segments that only they still hold.
// Unless it checks all, a user stops at the next one that lives, so that a host makes few system calls.
func (s *shared) collect(all bool) (err error) {
	for i := 1; i < len(s.accounts); i++ {
		user := (s.me + i) % len(s.accounts)
		state := &s.accounts[user].state
		if state.Load() != present {
			continue
		}
		if !s.file.alive(user) {
			state.Store(gone) // first, so that whoever reads zeros learns why
			err = errors.Join(err, s.file.discard(s.chunksOf(user), s.span))
		} else if !all {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detached = slices.DeleteFunc(s.detached, func(segment extent) bool {
		held, failed := s.discardUnlessHeld(segment)
		err = errors.Join(err, failed)
		return !held
	})
	return err
}

// Segment is memory of the File that several ranks write. It goes back to the system when all have detached or ended.
// In the File, its data follows a word for each user that says whether that user is attached.
type Segment struct {
	Data []byte

	shared  *shared
	offset  int64
	mapping []byte
}

func (s *shared) marksSize() int { return pages(4 * len(s.accounts)) }

// Reserve sets aside a Segment of size bytes, which cost nothing until they are touched. The heap is shared.
// It fails only where a limit on the size of files has made the File small.
func (h *Heap) Reserve(size int) (offset int64, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	offset = h.shared.segments.take(h.shared.marksSize() + size)
	return offset, offset != 0
}

// Attach maps the Segment that some rank has reserved. All its ranks attach before any uses it.
func (h *Heap) Attach(offset int64, size int) (*Segment, error) {
	s := h.shared
	mapping, err := s.mmap(offset, s.marksSize()+size)
	if err != nil {
		return nil, err
	}
	segment := &Segment{mapping[s.marksSize():], s, offset, mapping}
	segment.mark().Store(1)
	return segment, nil
}

func (g *Segment) mark() *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&g.mapping[4*g.shared.me]))
}

// Detach unmaps the Segment.
func (g *Segment) Detach() error {
	s, place := g.shared, extent{g.offset, int64(pages(len(g.mapping)))}
	g.mark().Store(0)
	held, err := s.discardUnlessHeld(place)
	if held {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.detached = append(s.detached, place)
	}
	return errors.Join(err, unmap(g.mapping))
}

// discardUnlessHeld discards a segment if every user that is attached to it has ended.
func (s *shared) discardUnlessHeld(segment extent) (held bool, err error) {
	marks := make([]byte, 4*len(s.accounts))
	if err := s.file.readAt(marks, segment.offset); err != nil {
		return false, err
	}
	for user := range s.accounts {
		if binary.NativeEndian.Uint32(marks[4*user:]) != 0 && s.accounts[user].state.Load() != gone {
			return true, nil
		}
	}
	return false, s.file.discard(segment.offset, segment.size)
}
