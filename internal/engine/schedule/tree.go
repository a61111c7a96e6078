package schedule

import "math/bits"

// The tree is binary, and every subtree is a run of members headed by its first, so a host's ranks stay together. It takes
// floor(log2 n) steps each way, and a member has at most three peers. The whole vector crosses every edge, so the tree
// suits short vectors, or long ones pipelined in chunks.

// A node is a member's place in the tree.
type node struct {
	parent   int // -1 for the root
	depth    int
	subtree  span
	children []span
}

func treeHeight(n int) int { return bits.Len(uint(n)) - 1 }

func locate(g group) node {
	at := node{parent: -1, subtree: span{0, g.size}}
	for {
		below := span{at.subtree.lo + 1, at.subtree.hi}
		if at.subtree.lo == g.me {
			for i := range min(2, below.len()) {
				at.children = append(at.children, below.team(i, 2))
			}
			return at
		}
		at = node{parent: at.subtree.lo, depth: at.depth + 1, subtree: below.team(below.teamOf(g.me, 2), 2)}
	}
}

func treeReduce(g group) Timeline {
	t := Timeline{Ticks: treeHeight(g.size)}
	at := locate(g)
	for _, child := range at.children {
		g.foldAll(&t, t.Ticks-at.depth-1, child.lo, g.me == 0)
	}
	if at.parent >= 0 {
		g.sendAll(&t, t.Ticks-at.depth, at.parent)
	}
	return t
}

// treeScatter folds each block along the tree's edges toward its owner: first up, out of the subtrees that do not hold the
// owner, then down into those that do.
func treeScatter(g group) Timeline {
	height := treeHeight(g.size)
	t := Timeline{Ticks: 2 * height}
	at := locate(g)
	// What rises out of a subtree is cut at the edges of its family, so that two children's ranges are equal or disjoint.
	rising := func(subtree, family span) []span {
		return []span{
			{0, family.lo}, only(family.lo), {family.lo + 1, subtree.lo}, {subtree.hi, family.hi}, {family.hi, g.size},
		}
	}
	falling := func(subtree span) []span { return []span{only(subtree.lo), {subtree.lo + 1, subtree.hi}} }

	for _, child := range at.children {
		for _, owners := range rising(child, at.subtree) {
			g.fold(&t, height-at.depth-1, child.lo, owners, g.me == 0 && owners == only(0))
		}
		for _, owners := range falling(child) {
			g.send(&t, height+at.depth, child.lo, owners)
		}
	}
	if at.parent >= 0 {
		family := locate(group{size: g.size, me: at.parent}).subtree
		for _, owners := range rising(at.subtree, family) {
			g.send(&t, height-at.depth, at.parent, owners)
		}
		for _, owners := range falling(at.subtree) {
			g.fold(&t, height+at.depth-1, at.parent, owners, owners == only(g.me))
		}
	}
	return t
}
