// Package group gives backends the hal.Group of a communicator: its control plane, and engines among its ranks.
package group

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
)

// Group implements hal.Group. Its collective methods are for one goroutine at a time.
type Group struct {
	*control.Group
	engines engine.Config
	lost    func(rank int, loss control.Loss)
	hosts   func() []int
	serial  uint64 // counts collective calls, which gives all ranks the same fresh number
	first   *engine.Engine
	parts   []*Group
}

// New wraps ctl. engines is the pattern for the engines that are opened, and lost hears of the ranks that
// subgroups lose.
func New(ctl *control.Group, engines engine.Config, lost func(rank int, loss control.Loss)) *Group {
	return &Group{Group: ctl, engines: engines, lost: lost, hosts: sync.OnceValue(func() (hosts []int) {
		for _, m := range ctl.Members() {
			hosts = append(hosts, m.Node)
		}
		return hosts
	})}
}

// Hosts implements hal.Group.
func (g *Group) Hosts() []int { return g.hosts() }

// Engine opens a new engine among the ranks.
func (g *Group) Engine(ctx context.Context) (*engine.Engine, error) {
	g.serial++
	cfg := g.engines
	cfg.Channel = g.serial
	e, err := engine.New(ctx, g.Group, cfg)
	if err == nil && g.first == nil {
		g.first = e
	}
	return e, err
}

// Transport words what carries the data of the group's engines, or is empty if it has opened none.
func (g *Group) Transport() string {
	if g.first == nil {
		return ""
	}
	return g.first.Transport()
}

// Host implements hal.Group.
func (g *Group) Host(ctx context.Context) (hal.Conn, error) {
	e, err := g.Engine(ctx)
	if err != nil {
		return nil, err
	}
	return e, nil
}

// Divide returns the control plane of this rank's part, which the caller owns. All ranks call it,
// those that join no part with nil.
func (g *Group) Divide(ctx context.Context, ranks []int) (*control.Group, error) {
	g.serial++
	if ranks == nil {
		return nil, nil
	}
	return g.Sub(ctx, g.serial<<32|uint64(ranks[0]), ranks)
}

// Subgroup implements hal.Group.
func (g *Group) Subgroup(ctx context.Context, ranks []int) (hal.Group, error) {
	if !slices.Contains(ranks, g.Rank()) {
		return nil, fmt.Errorf("%w: rank %d is not in its own subgroup %v", hal.ErrInvalid, g.Rank(), ranks)
	}
	ctl, err := g.Divide(ctx, ranks)
	if err != nil {
		return nil, err
	}
	ranks = slices.Clone(ranks)
	part := New(ctl, g.engines, func(rank int, loss control.Loss) { g.lost(ranks[rank], loss) })
	ctl.Start(relay(part.lost))
	g.parts = append(g.parts, part)
	return part, nil
}

// Leave leaves the group and then its subgroups.
func (g *Group) Leave(finalCounts []byte) {
	g.Group.Leave(finalCounts)
	for _, part := range g.parts {
		part.Leave(nil)
	}
}

// relay passes on a subgroup's losses. Everything else is told on the communicator's own control plane.
type relay func(rank int, loss control.Loss)

func (r relay) Lost(rank int, loss control.Loss) { r(rank, loss) }
func (relay) Answer(int, []byte) []byte          { return nil }
func (relay) Failed(int, []byte)                 {}
func (relay) Left(int, []byte)                   {}
