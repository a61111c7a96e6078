package comm

import (
	"slices"
	"sync"

	"github.com/ccl/ccl/internal/comm/memory"
	"github.com/ccl/ccl/internal/comm/order"
	"github.com/ccl/ccl/internal/engine/shm"
)

// rank is what a rank's related communicators share: its backend, its memory and a mutex.
type rank struct {
	setup      *Setup
	ordinal    int
	memory     *memory.Memory
	heap       *shm.Heap // for the engines: that of the memory, unless the rank is on an Endpoint
	onEndpoint bool      // the memory is an Endpoint's, and outlives the rank

	// mu guards the queues and the health of them all. A function whose name ends in Locked is called with it held.
	// None releases it, except to wait on a condition or where its comment says so.
	mu     sync.Mutex
	job    string // the id of the first communicator
	comms  []*Comm
	forked bool // it has had more than one branch
	place  order.Rank
	blamed []int
	// failedSinceCall is true if a communicator has failed since a call last completed on any.
	failedSinceCall bool

	_ [128]byte // keeps another goroutine rank's mutex off these cache lines
}

// Blamed returns the world ranks that this rank's latest ErrPeer named.
func (r *rank) Blamed() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.blamed
}

// Backend returns the name of this rank's backend.
func (r *rank) Backend() string { return r.setup.Backend.Name() }

// Device returns the ordinal of this rank's device.
func (r *rank) Device() int { return r.ordinal }

// recoverLocked notes that the rank has gone on after a failure, which so explains nothing that it does later.
func (r *rank) recoverLocked() {
	r.failedSinceCall = false
	for _, c := range r.comms {
		c.health.RelativeFailed(nil)
	}
}

// remove forgets a closed communicator. The last one releases the memory, or fails with scratch.ErrBusy and can be
// removed again.
func (r *rank) remove(c *Comm) error {
	r.mu.Lock()
	r.comms = slices.DeleteFunc(r.comms, func(related *Comm) bool { return related == c })
	for _, related := range r.comms {
		related.within = slices.DeleteFunc(related.within, func(other inner) bool { return other.comm == c })
	}
	last := len(r.comms) == 0
	r.mu.Unlock()
	switch {
	case !last:
		return nil
	case r.onEndpoint:
		return r.heap.Close()
	}
	return r.memory.Close()
}
