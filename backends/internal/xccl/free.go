//go:build (nccl || rccl || mccl) && cgo

package xccl

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ccl/ccl/backends/internal/poll"
)

// reclaimTimeout is how long an allocation that finds no memory waits for a moment at which more can be freed.
const reclaimTimeout = time.Second

// frees puts off the freeing of memory until no conn has work. A free waits for every kernel on its device and on the
// devices that can reach it, and holds up launches meanwhile. Behind a collective that waits for a rank of this
// process, that would be for ever.
type frees struct {
	launching sync.RWMutex // read-locked by every Submit

	mu      sync.Mutex
	conns   []*conn
	pending []func() error
}

// process covers all devices, since ranks of one process wait for each other's.
var process frees

// processID tells this process from the others of a job.
var processID = rand.Uint32()

func (p *frees) add(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, c)
}

func (p *frees) remove(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
}

// ifIdle runs free, with launches held back, if no conn has work. The caller holds mu.
func (p *frees) ifIdle(free func()) bool {
	if !p.launching.TryLock() {
		return false
	}
	defer p.launching.Unlock()
	if slices.ContainsFunc(p.conns, (*conn).busy) {
		return false
	}
	free()
	return true
}

// whenIdle waits until no conn has work and then runs free, unless ctx ends first.
func (p *frees) whenIdle(ctx context.Context, free func()) {
	var w poll.Waiter
	for {
		p.mu.Lock()
		freed := p.ifIdle(free)
		p.mu.Unlock()
		if freed || w.Pause(ctx) != nil {
			return
		}
	}
}

func (p *frees) runPending() (err error) {
	for _, free := range p.pending {
		err = errors.Join(err, free())
	}
	p.pending = nil
	return err
}

// free runs these and all earlier frees now if it can, and otherwise leaves them to its next call.
func (p *frees) free(more ...func() error) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending, more...)
	p.ifIdle(func() { err = p.runPending() })
	return err
}

// reclaim runs the frees that were put off, if the work ends soon.
func (p *frees) reclaim() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), reclaimTimeout)
	defer cancel()
	p.whenIdle(ctx, func() { err = p.runPending() })
	return err
}
