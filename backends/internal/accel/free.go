package accel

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

// Frees puts off the freeing of memory until no Conn has work. A free waits for every kernel on its device and on the
// devices that can reach it, and holds up launches meanwhile. Behind a collective that waits for a rank of this
// process, that would be for ever. The zero value is ready.
type Frees struct {
	launching sync.RWMutex // read-locked by every Submit

	mu      sync.Mutex
	conns   []*Conn
	pending []func() error
}

func (p *Frees) add(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, c)
}

func (p *Frees) remove(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(other *Conn) bool { return other == c })
}

// busy reports whether the device may have work of the Conn, or get some from an Issue that was left running.
func (c *Conn) busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.drain() // a batch that cannot be asked about is not drained
	return c.current != nil || c.drained < c.last
}

// ifIdle runs free, with launches held back, if no Conn has work. The caller holds mu.
func (p *Frees) ifIdle(free func()) bool {
	if !p.launching.TryLock() {
		return false
	}
	defer p.launching.Unlock()
	if slices.ContainsFunc(p.conns, (*Conn).busy) {
		return false
	}
	free()
	return true
}

// WhenIdle waits until no Conn has work and then runs free, unless ctx ends first.
func (p *Frees) WhenIdle(ctx context.Context, free func()) {
	_ = poll.Until(ctx, func() bool { // the caller sees whether free ran
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.ifIdle(free)
	})
}

func (p *Frees) runPending() (err error) {
	for _, free := range p.pending {
		err = errors.Join(err, free())
	}
	p.pending = nil
	return err
}

// Free runs these and all earlier frees now if it can, and otherwise leaves them to its next call.
func (p *Frees) Free(more ...func() error) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending, more...)
	p.ifIdle(func() { err = p.runPending() })
	return err
}

// Reclaim runs the frees that were put off, if the work ends soon.
func (p *Frees) Reclaim() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), reclaimTimeout)
	defer cancel()
	p.WhenIdle(ctx, func() { err = p.runPending() })
	return err
}
