package mixed

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
)

// group is the ranks that share a backend and a product.
type group struct {
	name  string
	ranks []int // ascending; a rank's place here is its rank in the group's own communicator
	rules *lower.Rules
}

// layout is how the ranks fall into groups, which are numbered in order of first appearance.
type layout struct {
	groups  []group
	groupOf []int // by rank
	placeOf []int // by rank

	rank, home, place int // this rank, its group, and its place there
}

func newLayout(names []string, me int) layout {
	l := layout{rank: me}
	for rank, name := range names {
		g := slices.IndexFunc(l.groups, func(g group) bool { return g.name == name })
		if g < 0 {
			g, l.groups = len(l.groups), append(l.groups, group{name: name})
		}
		l.groupOf, l.placeOf = append(l.groupOf, g), append(l.placeOf, len(l.groups[g].ranks))
		l.groups[g].ranks = append(l.groups[g].ranks, rank)
	}
	l.home, l.place = l.groupOf[me], l.placeOf[me]
	return l
}

// members returns the ranks of this rank's group.
func (l *layout) members() []int { return l.groups[l.home].ranks }

func (l *layout) foreign(rank int) bool { return l.groupOf[rank] != l.home }

// inWorld restates an error from this rank's group in the ranks of the whole communicator.
func (l *layout) inWorld(err error) error {
	peers, ok := errors.AsType[*hal.PeerError](err)
	if !ok {
		return err
	}
	restated := &hal.PeerError{
		Err:  peers.Err,
		Text: fmt.Sprintf("among the %s ranks %v, counted from 0: %s", l.groups[l.home].name, l.members(), peers.Text),
	}
	for _, p := range peers.Peers {
		if p >= 0 && p < len(l.members()) {
			restated.Peers = append(restated.Peers, l.members()[p])
		}
	}
	return restated
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// elements returns elements [from, to) of m, each of size bytes.
func elements(m hal.Mem, size, from, to int) hal.Mem { return m.Slice(from*size, to*size) }
