package comm

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Split returns the communicator of the ranks that give the same color, or nil if that is negative.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	var child *Comm
	err := c.block(ctx, []call.Request{{Kind: hal.Barrier}}, func(ctx context.Context) (err error) {
		child, err = c.split(ctx, color, key)
		return err
	})
	if err != nil && child != nil {
		_ = child.Close() // err is the one to report
		return nil, err
	}
	return child, err
}

func (c *Comm) split(ctx context.Context, color, key int) (*Comm, error) {
	members, err := c.membersOf(ctx, color, key)
	if err != nil {
		return nil, err
	}
	ctl, err := c.group.Divide(ctx, members)
	if err != nil {
		return nil, err
	}
	splitter, native := c.conn.(hal.Splitter)
	if members == nil {
		if native {
			if _, err := splitter.Split(ctx, nil, hal.Config{}); !errors.Is(err, errors.ErrUnsupported) {
				return nil, err
			}
		}
		return nil, nil
	}
	child, err := c.open(ctx, ctl, func(ctx context.Context, child *Comm) (hal.Conn, error) {
		if native {
			if conn, err := splitter.Split(ctx, members, child.config()); !errors.Is(err, errors.ErrUnsupported) {
				return conn, err
			}
		}
		return openAnew(ctx, child)
	})
	return child, renumber(err, members)
}

// membersOf returns the ranks that share this one's color, in their new order.
func (c *Comm) membersOf(ctx context.Context, color, key int) ([]int, error) {
	le := binary.LittleEndian
	wishes, err := c.group.Exchange(ctx, le.AppendUint64(le.AppendUint64(nil, uint64(color)), uint64(key)))
	if err != nil || color < 0 {
		return nil, err
	}
	var members []int
	for rank, wish := range wishes {
		if len(wish) != 16 {
			return nil, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d is not in Split", rank)}
		}
		if int(le.Uint64(wish)) == color {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int {
		return cmp.Compare(int64(le.Uint64(wishes[a][8:])), int64(le.Uint64(wishes[b][8:])))
	})
	return members, nil
}

// renumber turns the peers in a child's error into ranks of its parent.
func renumber(err error, members []int) error {
	var p *hal.PeerError
	if !errors.As(err, &p) {
		return err
	}
	parent := &hal.PeerError{Err: p.Err, Text: "in the new communicator, by its ranks: " + p.Text}
	for _, rank := range p.Peers {
		if rank >= 0 && rank < len(members) {
			parent.Peers = append(parent.Peers, members[rank])
		}
	}
	slices.Sort(parent.Peers)
	return parent
}

// shrinkPatience is how long Shrink on a usable communicator waits before it breaks it,
// which releases the ranks that are in some other call.
const shrinkPatience = time.Second

// Shrink returns a communicator of the ranks that call it, and their ranks in this one.
func (c *Comm) Shrink(ctx context.Context) (*Comm, []int, error) {
	if ctx == nil {
		return nil, nil, errNilContext
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, nil, errClosed
	}
	if c.shrinking {
		c.mu.Unlock()
		return nil, nil, errConcurrent
	}
	c.shrinking = true
	c.background.Add(1)
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.shrinking = false
		c.background.Done()
	}()
	ctx, cancel := c.limit(ctx)
	defer cancel()
	defer context.AfterFunc(c.untilClose, cancel)()

	impatient := time.AfterFunc(shrinkPatience, c.abandon)
	ctl, survivors, err := c.group.Shrink(ctx)
	impatient.Stop()
	if err != nil {
		return nil, nil, c.shrinkError(err)
	}
	if len(survivors) < c.at.Size && c.working() {
		c.abandon() // the work may be waiting for a rank that was left out, and the new communicator's would queue behind it
	}

	// Waiting for a rank that never came may have used up the time, so connecting gets its own.
	connecting, stop := Limit(c.untilClose, c.settings.Timeout)
	defer stop()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) && !wasReleased(ctx) {
			stop()
		}
	})()
	if c.life.Err() != nil {
		select {
		case <-c.settled:
		case <-connecting.Done():
		}
	}
	next, err := c.open(connecting, ctl, openAnew)
	if err != nil {
		return nil, nil, c.shrinkError(renumber(err, survivors))
	}
	return next, survivors, nil
}

func (c *Comm) working() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running != nil || !c.jobs.empty()
}

func (c *Comm) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure.cause == nil {
		cause := &hal.PeerError{Err: hal.ErrPeer, Peers: []int{c.at.Rank}, Text: fmt.Sprintf("rank %d has left for Shrink", c.at.Rank)}
		c.breakLocked(fmt.Errorf("%w: Shrink was called", hal.ErrAborted), told)
		c.tell(cause)
	}
}

func (c *Comm) shrinkError(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	return classify(err)
}
