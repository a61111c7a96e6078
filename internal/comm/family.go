package comm

import (
	"errors"
	"slices"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/engine/shm"
)

// family is what a rank's related communicators share: its device, its memory, and one queue.
type family struct {
	settings  *config.Settings
	backend   hal.Backend
	worldRank int
	ordinal   int
	device    hal.Device      // nil unless the backend is an accelerator
	copier    *scratch.Copier // set with device
	heap      shm.Heap

	mu      sync.Mutex
	changed sync.Cond // broadcast when a job gets its turn or finishes, and when a communicator breaks
	members []*Comm
	busy    bool    // some job has the turn
	waiting jobList // for it
	blocks  []*block
	retired []*block // freed while a failed device might still be using them
	copying int      // calls of Alloc, Free and Copy
	spoilt  []*block // freed after a Copy that was cut short, and kept until the last Close
	blamed  []int    // the ranks of the first communicator that the latest ErrPeer named

	_ [128]byte // keeps another goroutine rank's mutex off these cache lines
}

// Blamed returns the ranks, numbered as in the first communicator, that this rank's latest ErrPeer named.
func (f *family) Blamed() []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.blamed
}

// Backend returns the name of this rank's backend.
func (f *family) Backend() string { return f.backend.Name() }

// Device returns the ordinal of this rank's device.
func (f *family) Device() int { return f.ordinal }

// jobList is a queue of jobs.
type jobList struct {
	items []*job
	head  int
}

func (q *jobList) all() []*job { return q.items[q.head:] }
func (q *jobList) empty() bool { return len(q.items) == q.head }

func (q *jobList) push(j *job) {
	if q.head > len(q.items)/2 {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, j)
}

func (q *jobList) remove(j *job) {
	if i := slices.Index(q.all(), j); i == 0 {
		q.items[q.head] = nil
		q.head++
	} else if i > 0 {
		q.items = slices.Delete(q.items, q.head+i, q.head+i+1)
	}
}

// requestTurn gives j the turn now, or after all the jobs that asked before it.
func (f *family) requestTurn(j *job) {
	if j.hasTurn = !f.busy; j.hasTurn {
		f.busy = true
	} else {
		f.waiting.push(j)
	}
}

// yieldTurn ends j's turn, or its wait for one.
func (f *family) yieldTurn(j *job) {
	switch {
	case !j.hasTurn:
		f.waiting.remove(j)
	case f.waiting.empty():
		f.busy = false
	default:
		next := f.waiting.all()[0]
		f.waiting.remove(next)
		next.hasTurn = true
	}
	j.hasTurn = false
}

// remove takes a closed communicator out of the family. The last one releases what they shared,
// or fails with scratch.ErrBusy and can be called again.
func (f *family) remove(c *Comm) error {
	f.mu.Lock()
	f.members = slices.DeleteFunc(f.members, func(m *Comm) bool { return m == c })
	last := len(f.members) == 0
	for last && f.copying > 0 {
		f.changed.Wait()
	}
	if !last {
		defer f.mu.Unlock()
		return f.releaseRetired()
	}
	f.mu.Unlock()

	// Nothing else can reach the family now. A copy that was cut short may still be using its memory.
	var err error
	if f.device != nil {
		if err = f.copier.Close(); errors.Is(err, scratch.ErrBusy) {
			return err
		}
	}
	err = errors.Join(err, f.releaseAll(f.blocks), f.releaseAll(f.retired), f.releaseAll(f.spoilt))
	if f.device != nil {
		err = errors.Join(err, f.device.Close())
	}
	return errors.Join(err, f.heap.Close())
}

// releaseRetired releases the retired memory, if the device has let go. It releases the mutex meanwhile.
func (f *family) releaseRetired() error {
	if f.stuck() {
		return nil
	}
	unused := f.retired
	f.retired = nil
	f.copying++
	defer f.done()
	f.mu.Unlock()
	defer f.mu.Lock()
	return f.releaseAll(unused)
}

func (f *family) releaseAll(blocks []*block) (err error) {
	for _, b := range blocks {
		err = errors.Join(err, f.release(b))
	}
	return err
}

// stuck reports whether the device may still be running the work of a failed call.
func (f *family) stuck() bool {
	return f.device != nil && slices.ContainsFunc(f.members, func(c *Comm) bool { return c.failure.unfinished })
}
