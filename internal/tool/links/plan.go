package links

import (
	"slices"

	"github.com/ccl/ccl/internal/tool/verify"
)

// A pair is the two links between two ranks.
type pair [2]*Link

func newPair(a, b int) pair {
	return pair{{From: a, To: b, wanted: true}, {From: b, To: a, wanted: true}}
}

// A round is pairs that are timed at once, so no rank is in two. No host has two that leave it, since its ranks may
// share one network card.
type round []pair

// plan pairs all ranks within each host. Between two hosts it pairs all ranks if all is set, and otherwise the first with
// the first and so on, going round the host that has fewer.
func plan(places []verify.RankPlace, all bool) (rounds []round) {
	var hosts [][]int
	for _, p := range places {
		if p.Node == len(hosts) {
			hosts = append(hosts, nil)
		}
		hosts[p.Node] = append(hosts[p.Node], p.Rank)
	}
	put := func(i, a, b int) {
		for len(rounds) <= i {
			rounds = append(rounds, nil)
		}
		rounds[i] = append(rounds[i], newPair(a, b))
	}
	for _, ranks := range hosts {
		for i, matches := range roundRobin(len(ranks)) {
			for _, m := range matches {
				put(i, ranks[m[0]], ranks[m[1]])
			}
		}
	}
	for _, matches := range roundRobin(len(hosts)) {
		first := len(rounds)
		for _, m := range matches {
			a, b := hosts[m[0]], hosts[m[1]]
			if all {
				for i := range len(a) * len(b) {
					put(first+i, a[i/len(b)], b[i%len(b)])
				}
				continue
			}
			for i := range max(len(a), len(b)) {
				put(first+i, a[i%len(a)], b[i%len(b)])
			}
		}
	}
	return rounds
}

// roundRobin has each two of n players meet once, in at most n rounds, by the circle method.
func roundRobin(n int) (rounds [][][2]int) {
	circle := (n - 1) | 1 // an odd number of players; one more, if there is one, meets whoever is left over
	for r := range circle {
		var matches [][2]int
		if circle < n {
			matches = append(matches, [2]int{r, circle})
		}
		for i := 1; i <= circle/2; i++ {
			matches = append(matches, [2]int{(r + i) % circle, (r - i + circle) % circle})
		}
		if matches != nil {
			rounds = append(rounds, matches)
		}
	}
	return rounds
}

// A step is one rank's part in a round.
type step struct {
	Peer  int     // or -1
	Lead  int     // the rank of the two that sends first
	Timed [2]bool // whether that direction is timed, and then the other
}

// assign returns each rank's steps for the links that are wanted, and the links that it will so receive on, in order.
func assign(rounds []round, ranks int) (steps [][]step, timed [][]*Link) {
	steps, timed = make([][]step, ranks), make([][]*Link, ranks)
	for _, pairs := range rounds {
		if !slices.ContainsFunc(pairs, func(p pair) bool { return p[0].wanted || p[1].wanted }) {
			continue
		}
		for rank := range steps {
			steps[rank] = append(steps[rank], step{Peer: -1, Lead: -1})
		}
		for _, p := range pairs {
			wanted := [2]bool{p[0].wanted, p[1].wanted}
			for direction, l := range p {
				if wanted[0] || wanted[1] {
					steps[l.To][len(steps[l.To])-1] = step{Peer: l.From, Lead: p[0].From, Timed: wanted}
				}
				if wanted[direction] {
					timed[l.To] = append(timed[l.To], l)
				}
			}
		}
	}
	return steps, timed
}
