// Package schedule describes collective algorithms as data. A pure function gives each rank its steps, and one executor
// runs them, so a schedule can be proved (package check) and costed (package model) without running it.
//
// Each algorithm is written once, in the direction in which data is folded: as a reduce-scatter and as a reduction to
// one rank. Run backwards, those are the all-gather and the broadcast. An all-reduce is one direction, then the other.
package schedule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
)

// Algo names an algorithm.
type Algo uint8

// The algorithms. Auto leaves the choice to Layout.Choose.
const (
	Auto Algo = iota
	Ordered
	Ring
	HalvingDoubling
	Tree
	BCube
)

var algoNames = []string{"auto", "ordered", "ring", "halving-doubling", "tree", "bcube"}

// AlgoNames lists the values that GOCCL_ALGO takes.
func AlgoNames() []string { return slices.Clone(algoNames) }

// Algos lists every algorithm but Auto.
func Algos() []Algo { return []Algo{Ordered, Ring, HalvingDoubling, Tree, BCube} }

// ParseAlgo reads an algorithm's name in any letter case. Its error wraps hal.ErrInvalid.
func ParseAlgo(name string) (Algo, error) {
	key := strings.ReplaceAll(strings.ToLower(name), "_", "-")
	for a, known := range algoNames {
		if key == known {
			return Algo(a), nil
		}
	}
	return 0, fmt.Errorf("%w: unknown algorithm %q; use one of %s", hal.ErrInvalid, name, strings.Join(algoNames, ", "))
}

// String returns the name that GOCCL_ALGO takes.
func (a Algo) String() string {
	if int(a) >= len(algoNames) {
		return fmt.Sprintf("Algo(%d)", uint8(a))
	}
	return algoNames[a]
}

// Choice selects one schedule. In a Choice, Auto stands for Ordered.
type Choice struct {
	Algo Algo

	// TwoLevel folds within each host first, and runs Algo only between hosts.
	TwoLevel bool

	// Chunks above 1 pipelines the schedule: the vector is cut into that many chunks, and each starts one step after the
	// one before. AllGather and ReduceScatter ignore it.
	Chunks uint8
}

// String describes the choice, as in "two-level ring in 4 chunks".
func (c Choice) String() string {
	s := c.Algo.String()
	if c.TwoLevel {
		s = "two-level " + s
	}
	if c.Chunks > 1 {
		s += fmt.Sprintf(" in %d chunks", c.Chunks)
	}
	return s
}

// Action is what a Step does.
type Action uint8

// The actions.
const (
	// Send transmits the blocks as they were before the round.
	Send Action = iota + 1
	// Recv overwrites the blocks, which are in no other step of the round.
	Recv
	// Reduce receives a contribution. When the round ends, the rank's own value and all contributions to a block are
	// folded in one pass, in ascending order of the ranks that they came from.
	Reduce
	// Copy sets the rank's block From to its block Left.
	Copy
	// Fold sets the rank's block From to the fold of its blocks Left and Right.
	Fold
)

// Local reports whether the action involves no peer.
func (a Action) Local() bool { return a == Copy || a == Fold }

// String returns the action's name in lower case.
func (a Action) String() string {
	switch a {
	case Send:
		return "send"
	case Recv:
		return "recv"
	case Reduce:
		return "reduce"
	case Copy:
		return "copy"
	case Fold:
		return "fold"
	}
	return fmt.Sprintf("Action(%d)", uint8(a))
}

// Step moves blocks [From, To) to or from Peer, which is never the rank itself. The range is never empty.
// A rank's n-th Send to a peer has the same range as that peer's n-th Recv or Reduce from it, or in an Even plan one
// as long. A local step has no Peer, and writes one block.
type Step struct {
	Action Action
	// Final marks a Reduce after whose round, or a Fold after which, the blocks hold every rank's contribution.
	Final    bool
	Peer     int
	From, To int

	Left, Right int32 // what a local step reads
}

// Plan is one rank's part in a collective on a vector of Blocks blocks, a number that is the same on all ranks.
// For AllGather, ReduceScatter and AllToAll, each rank's part is an equal run of them: one block, unless the plan is Even.
//
// A rank runs its rounds in order. The steps of a round progress together, and the round ends when they all have.
// No buffering is needed. The Reduce steps of one round have equal or disjoint ranges.
// The root of a Broadcast, and a rank's own part in an AllGather, are never written.
type Plan struct {
	Blocks int
	Rounds [][]Step

	// An Even plan runs only on a vector whose blocks are equally long, so any block can hold the data of any other.
	// It has Scratch more blocks after the vector's, and it may have rounds of local steps alone, which run in their order.
	// Both fields are the same on all ranks.
	Even    bool
	Scratch int
}

// Plan returns rank's steps for k, which must be AllReduce, Reduce, Broadcast, AllGather or ReduceScatter.
// The root matters only for Reduce and Broadcast. A rank that is alone has no rounds.
func (l *Layout) Plan(c Choice, k hal.Kind, rank, root int) Plan {
	return l.Timeline(c, k, rank, root).plan()
}

// Timeline is like Plan, but places the steps on a clock that all ranks share.
func (l *Layout) Timeline(c Choice, k hal.Kind, rank, root int) Timeline {
	if !k.Rooted() {
		root = 0
	}
	var t Timeline
	switch {
	case l.Size() == 1:
		return Timeline{Blocks: 1}
	case c.TwoLevel && l.Hosts() == 1:
		t = l.flat(Ordered, k, rank, root)
	case c.TwoLevel && l.Hosts() < l.Size():
		t = l.twoLevel(c.Algo, k, rank, root)
	default:
		t = l.flat(c.Algo, k, rank, root)
	}
	if c.Chunks > 1 && !parted(k) {
		return t.pipelined(int(c.Chunks))
	}
	return t
}

// Kinds lists the collectives that have schedules.
func Kinds() []hal.Kind {
	return []hal.Kind{hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.ReduceScatter}
}

// parted reports whether k gives each rank a part of the vector.
func parted(k hal.Kind) bool {
	return k == hal.AllGather || k == hal.ReduceScatter || k == hal.AllGatherV || k == hal.ReduceScatterV
}

// flat runs the algorithm over all ranks.
func (l *Layout) flat(a Algo, k hal.Kind, rank, root int) Timeline {
	order := &l.byHost
	switch {
	case a == HalvingDoubling && !k.Rooted():
		order = &l.halving
	case a == BCube && !k.Rooted():
		order = &l.bcube
	}
	n, first := l.Size(), 0
	if k.Rooted() {
		first = order.place[root]
	}
	g := group{
		size:  n,
		me:    (order.place[rank] - first + n) % n,
		rank:  func(member int) int { return order.ranks[(first+member)%n] },
		width: a.width(k, n),
	}
	if parted(k) {
		g.block = g.rank
	}
	t := a.run(k, g)
	t.Blocks = g.width
	return t
}

// width is the number of blocks that run needs for a group of n.
func (a Algo) width(k hal.Kind, n int) int {
	if k.Rooted() && a != Ordered && a != Auto || k == hal.AllReduce && a == Tree {
		return 1
	}
	return n
}

// run performs k within g. The root is member 0.
func (a Algo) run(k hal.Kind, g group) Timeline {
	scatter, reduce := orderedScatter, orderedReduce
	switch a {
	case Ring:
		scatter, reduce = ringScatter, ringReduce
	case HalvingDoubling:
		scatter, reduce = halvingScatter, halvingReduce
	case Tree:
		scatter, reduce = treeScatter, treeReduce
	case BCube:
		scatter, reduce = bcubeScatter, bcubeReduce
	case Auto, Ordered:
	}
	switch {
	case k == hal.Reduce:
		return reduce(g)
	case k == hal.Broadcast:
		return reduce(g).reversed().sparing(g.rank(0), g.rank(g.me))
	case parted(k) && k.Reduces():
		return scatter(g)
	case parted(k):
		return scatter(g).reversed()
	case a == HalvingDoubling && g.size == 2:
		return exchange(g)
	case a == Tree:
		up := reduce(g)
		return up.then(up.reversed())
	}
	in := scatter(g)
	return in.then(in.reversed())
}
