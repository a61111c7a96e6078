package schedule

// BCube splits the members into k teams. Each member sends every other team's blocks to its counterpart in that team, and
// the teams go on alone with 1/k of the vector. With k up to 8 it takes about log8 n steps each way, with k-1 peers each.
// When every split is even it sends (n-1)/n of the vector.

const maxRadix = 8

func bcubeScatter(g group) Timeline { return splitScatter(g, radices(g.size)) }

// bcubeReduce is a k-nomial tree.
func bcubeReduce(g group) Timeline { return splitReduce(g, radices(g.size)) }

// radices returns the number of teams at each level for n members.
func radices(n int) []int {
	var all []int
	for n > 1 {
		k := radix(n)
		all = append(all, k)
		n = ceilDiv(n, k)
	}
	return all
}

// radix prefers an even split, since an uneven one doubles what some members receive.
func radix(n int) int {
	for k := maxRadix; k >= 2; k-- {
		if n%k == 0 {
			return k
		}
	}
	return maxRadix
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// team returns the i-th of k near-equal parts of s, the larger ones first.
func (s span) team(i, k int) span {
	size, extra := s.len()/k, s.len()%k
	return span{s.lo + i*size + min(i, extra), s.lo + (i+1)*size + min(i+1, extra)}
}

// teamOf returns the index of the team that holds member.
func (s span) teamOf(member, k int) int {
	i := 0
	for !s.team(i, k).has(member) {
		i++
	}
	return i
}

func splitScatter(g group, levels []int) Timeline {
	t := Timeline{Ticks: len(levels)}
	all := span{0, g.size}
	for tick, k := range levels {
		k = min(k, all.len())
		index := all.teamOf(g.me, k)
		mine := all.team(index, k)
		seat := g.me - mine.lo
		for i := 1; i < k; i++ {
			other := all.team((index+i)%k, k)
			g.send(&t, tick, min(other.lo+seat, other.hi-1), other)
			last := min(other.lo+seat+1, other.hi)
			if g.me == mine.hi-1 {
				last = other.hi // a larger team's spare member has no counterpart here
			}
			for from := other.lo + seat; from < last; from++ {
				g.fold(&t, tick, from, mine, mine.len() == 1)
			}
		}
		all = mine
	}
	return t
}

// splitReduce folds each team into its first member, the smallest teams first.
func splitReduce(g group, levels []int) Timeline {
	t := Timeline{Ticks: len(levels)}
	all := span{0, g.size}
	for level, k := range levels {
		k = min(k, all.len())
		tick := t.Ticks - 1 - level
		mine := all.team(all.teamOf(g.me, k), k)
		switch g.me {
		case all.lo:
			for i := 1; i < k; i++ {
				g.foldAll(&t, tick, all.team(i, k).lo, level == 0)
			}
		case mine.lo:
			g.sendAll(&t, tick, all.lo)
		}
		all = mine
	}
	return t
}

// dealt deals ranks out to the teams of each level like cards, so that neighbours in ranks become counterparts at the first
// levels. Given ranks sorted by host, it keeps the largest transfers of splitScatter within hosts.
func dealt(ranks, levels []int) []int {
	if len(ranks) == 1 {
		return ranks
	}
	out := make([]int, 0, len(ranks))
	k := min(levels[0], len(ranks))
	for i := range k {
		hand := make([]int, 0, ceilDiv(len(ranks), k))
		for j := i; j < len(ranks); j += k {
			hand = append(hand, ranks[j])
		}
		out = append(out, dealt(hand, levels[1:])...)
	}
	return out
}
