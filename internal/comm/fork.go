package comm

import (
	"context"
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/comm/order"
)

// branch is a rank's first communicator or a fork, with all that were split from it. Their calls run one after another.
//
// On the host each branch has its own turns. On a device all share them, because kernels must be launched in one order.
// Branches overlap there by letting go of the turn once a call is on its stream, as Enqueue does.
type branch struct {
	*turns
	launched int   // unfinished calls that Start has put on a stream
	launcher *Comm // whose they are
}

// Fork returns a communicator of the same ranks on a new branch.
func (c *Comm) Fork(ctx context.Context) (*Comm, error) {
	b := &branch{turns: c.branch.turns}
	if c.chain.Overlap && !c.chain.Streams {
		b.turns = new(turns)
	}
	fork, err := c.derive(ctx, call.ForkMark, 0, 0, c.settings, b)
	if err != nil {
		return nil, err
	}
	if !c.chain.Overlap {
		c.settings.Logger.Debug("ccl: this backend cannot safely run a fork's calls beside the others, so they take turns",
			"backend", c.Backend())
	}
	return fork, nil
}

// mayRunLocked reports whether the calls before j on its branch are out of its way.
func (c *Comm) mayRunLocked(j *job) bool {
	return c.branch.turn == j && (c.branch.launched == 0 || c.branch.launcher == c)
}

// mayLaunchLocked reports whether Start can put requests on the communicator's own stream at once.
func (c *Comm) mayLaunchLocked(requests []call.Request, use Use) bool {
	b := c.branch
	if !c.forked || !c.chain.Streams || !c.chain.Overlap || b.turn != nil || b.launched > 0 && b.launcher != c {
		return false
	}
	use.Enqueue = true
	_, err := c.checkLocked(requests, use)
	return err == nil
}

// finishLaunchLocked ends a call that Start launched.
func (b *branch) finishLaunchLocked() {
	if b.launched--; b.launched == 0 && b.turn != nil {
		b.turn.comm.changed.Broadcast()
	}
}

// Ranks must issue the calls of different branches in an order in which one queue could run them. Three checks see to it.
// A cycle of calls that block is found by package health. Where one communicator has all the ranks of another, those
// compare how many of its collectives they have issued. Between goroutines, package order finds every other cycle.

// inner is a communicator on another branch whose ranks are all in this one.
type inner struct {
	comm    *Comm
	counted uint64 // this one's part of comm.elsewhere
}

// relateLocked adds a new communicator to the rank's.
func (c *Comm) relateLocked() {
	for _, other := range c.comms {
		if other.branch != c.branch {
			c.forked = true
			if other.contains(c) {
				other.within = append(other.within, inner{comm: c})
			}
			if c.contains(other) {
				c.within = append(c.within, inner{comm: other})
			}
		}
	}
	c.comms = append(c.comms, c)
}

func (c *Comm) contains(other *Comm) bool {
	has := make(map[int]bool, c.Size())
	for rank := range c.Size() {
		has[c.WorldRank(rank)] = true
	}
	for rank := range other.Size() {
		if !has[other.WorldRank(rank)] {
			return false
		}
	}
	return true
}

// countLocked counts collectives that were issued, even if they are refused, as another rank's may not be.
func (c *Comm) countLocked(collectives int) {
	for i := range c.within {
		c.within[i].counted += uint64(collectives)
		c.within[i].comm.elsewhere += uint64(collectives)
	}
}

// doubtCountsLocked notes that c has failed, which its ranks may have learnt after different numbers of calls.
func (c *Comm) doubtCountsLocked() {
	for _, other := range c.within {
		other.comm.unsure = true
	}
}

// uncountLocked takes the collectives of c out of the counts, now that Shrink has made next of it. It does so only where
// all the ranks are in next, and thus do the same.
func (c *Comm) uncountLocked(next *Comm) {
	for i, other := range c.within {
		if next.contains(other.comm) {
			other.comm.elsewhere -= other.counted
			other.comm.unsure, c.within[i].counted = false, 0
		}
	}
}

// trackLocked gives j to the graph that the ranks of a Run share, and breaks the communicator if it closes a cycle.
func (c *Comm) trackLocked(j *job) {
	if !c.group.InProcess() || c.chain.Streams || len(j.Ops) == 0 {
		return
	}
	if c.messages == nil {
		c.messages = map[order.Key]uint64{}
	}
	for i := range j.Ops {
		key := order.Key{Comm: c.group.ID(), From: -1, To: -1}
		if op := &j.Ops[i]; i >= j.Messages {
			key.Number = j.Last - uint64(len(j.Ops)-1-i)
		} else if op.Peer == c.Rank() {
			continue
		} else {
			if key.From, key.To = c.Rank(), op.Peer; op.Kind == hal.Recv {
				key.From, key.To = key.To, key.From
			}
			if c.messages[key] == 0 {
				c.messages[key] = c.health.Entered(op.Kind, op.Peer) // before the rank forked
			}
			c.messages[key]++
			key.Number = c.messages[key]
		}
		j.keys = append(j.keys, key)
	}
	if len(j.keys) > 0 && !c.setup.order.Issue(&c.place, j.keys) {
		c.health.Failed(&hal.PeerError{Err: hal.ErrMismatch, Text: fmt.Sprintf(
			"rank %d issued %s after a call that other ranks have put after it, which can deadlock on a device. "+
				"All ranks must issue the calls of a fork and of the other communicators in one order", c.Rank(), call.DescribeAll(j.Ops))})
		c.actLocked()
	}
}
