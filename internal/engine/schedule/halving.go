package schedule

import (
	"math/bits"
	"slices"
)

// Halving-doubling splits the members in two. Each sends the other half's blocks to its counterpart there, and the halves
// go on alone, so it is the BCube of radix 2: ceil(log2 n) steps each way with one peer each, and (n-1)/n of the vector
// when n is a power of two. For other n no member sits out. Where the halves differ by one, the last member of the smaller
// takes two contributions.

func halvingScatter(g group) Timeline { return splitScatter(g, halves(g.size)) }

// halvingReduce is a binomial tree.
func halvingReduce(g group) Timeline { return splitReduce(g, halves(g.size)) }

func halves(n int) []int { return slices.Repeat([]int{2}, bits.Len(uint(n-1))) }

// exchange is the all-reduce of two members. Swapping the whole vector sends as much as halving and doubling it, in one step.
func exchange(g group) Timeline {
	t := Timeline{Ticks: 1}
	g.sendAll(&t, 0, 1-g.me)
	g.foldAll(&t, 0, 1-g.me, true)
	return t
}
