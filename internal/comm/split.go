package comm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/config"
)

// Split returns the communicator of the ranks that give the same color, or nil if that is negative.
func (c *Comm) Split(ctx context.Context, color, key int, options []func(*config.Settings)) (*Comm, error) {
	settings, err := c.settings.ForChild(options)
	if err != nil {
		return nil, c.refuseBarrier(err)
	}
	return c.derive(ctx, call.SplitMark, color, key, settings, c.branch)
}

// derive is a Split or a Fork, as mark says, whose result is on b.
func (c *Comm) derive(ctx context.Context, mark, color, key int, settings *config.Settings, b *branch) (child *Comm, err error) {
	// The backend never sees the opening barrier, so its rules do not apply.
	err = c.do(ctx, oneBarrier, Use{Engine: true}, &special{mark: mark, then: func(ctx context.Context) (err error) {
		if child, err = c.split(ctx, color, key, settings, b); errors.Is(err, hal.ErrPeer) {
			return hal.Lost(ctx, -1, err) // a rank that hears of a failure leaves the child, which may be seen first
		}
		return err
	}})
	if err != nil && child != nil {
		_ = child.Close() // err is the one to report
		return nil, err
	}
	return child, err
}

func (c *Comm) split(ctx context.Context, color, key int, settings *config.Settings, b *branch) (*Comm, error) {
	members, err := c.membersOf(ctx, color, key, settings)
	if err != nil {
		return nil, err
	}
	ctl, err := c.group.Divide(ctx, members)
	if err != nil {
		return nil, err
	}
	splitter := c.chain.Splitter
	if members == nil {
		if splitter != nil {
			if _, err := splitter.Split(ctx, nil, hal.Config{}); !errors.Is(err, errors.ErrUnsupported) {
				return nil, err
			}
		}
		return nil, nil
	}
	child, err := c.open(ctx, settings, ctl, b, func(ctx context.Context, child *Comm) (hal.Conn, error) {
		if splitter != nil {
			if conn, err := splitter.Split(ctx, members, child.config()); !errors.Is(err, errors.ErrUnsupported) {
				return conn, err
			}
		}
		return nil, nil
	})
	return child, renumber(err, members)
}

// membersOf returns the ranks that share this one's color, in their new order.
func (c *Comm) membersOf(ctx context.Context, color, key int, s *config.Settings) ([]int, error) {
	le := binary.LittleEndian
	options := fmt.Appendf(nil, "name %q and buffer size %d", s.Name, s.BufferSize)
	wishes, err := c.group.Exchange(ctx, append(le.AppendUint64(le.AppendUint64(nil, uint64(color)), uint64(key)), options...))
	if err != nil || color < 0 {
		return nil, err
	}
	var members []int
	for rank, wish := range wishes {
		switch {
		case len(wish) < 16:
			return nil, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d is not in Split", rank)}
		case int(le.Uint64(wish)) != color:
			continue
		case !bytes.Equal(wish[16:], options):
			return nil, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank},
				Text: fmt.Sprintf("rank %d gave Split %s, but rank %d gave it %s", c.Rank(), options, rank, wish[16:])}
		}
		members = append(members, rank)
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
