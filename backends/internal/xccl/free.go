//go:build (nccl || rccl || mccl) && cgo

package xccl

import (
	"context"
	"errors"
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

// freeWhenIdle runs these and all earlier frees now if it can, and otherwise leaves them to its next call.
func (p *frees) freeWhenIdle(more ...func() error) error {
	_, err := p.tryFree(more)
	return err
}

func (p *frees) tryFree(more []func() error) (freed bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending, more...)
	if len(p.pending) == 0 {
		return true, nil
	}
	if !p.launching.TryLock() {
		return false, nil
	}
	defer p.launching.Unlock()
	if slices.ContainsFunc(p.conns, (*conn).busy) {
		return false, nil
	}
	for _, free := range p.pending {
		err = errors.Join(err, free())
	}
	p.pending = nil
	return true, err
}

// reclaim runs the frees that were put off, if the work ends soon.
func (p *frees) reclaim() error {
	ctx, cancel := context.WithTimeout(context.Background(), reclaimTimeout)
	defer cancel()
	var w poll.Waiter
	for {
		if freed, err := p.tryFree(nil); freed || w.Pause(ctx) != nil {
			return err
		}
	}
}
