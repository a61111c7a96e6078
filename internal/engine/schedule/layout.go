package schedule

import "slices"

// Layout says which ranks share a host. It never changes, so any goroutine may use it.
type Layout struct {
	host    []int   // by rank
	local   []int   // by rank: its index among its host's ranks
	members [][]int // by host: its ranks, ascending

	fewest, most int // ranks on one host

	byHost, halving, bcube ordering
}

// An ordering lines the ranks up for a flat algorithm.
type ordering struct {
	ranks []int
	place []int // the inverse of ranks
}

func newOrdering(ranks []int) ordering {
	o := ordering{ranks: ranks, place: make([]int, len(ranks))}
	for i, rank := range ranks {
		o.place[rank] = i
	}
	return o
}

// NewLayout describes one or more ranks, of which those with equal hosts[rank] share a host.
func NewLayout(hosts []int) *Layout {
	n := len(hosts)
	l := &Layout{host: make([]int, n), local: make([]int, n), fewest: n}
	numbers := map[int]int{}
	for rank, name := range hosts {
		h, seen := numbers[name]
		if !seen {
			h = len(l.members)
			numbers[name] = h
			l.members = append(l.members, nil)
		}
		l.host[rank], l.local[rank] = h, len(l.members[h])
		l.members[h] = append(l.members[h], rank)
	}
	for _, ranks := range l.members {
		l.fewest, l.most = min(l.fewest, len(ranks)), max(l.most, len(ranks))
	}
	l.byHost = newOrdering(slices.Concat(l.members...))
	l.halving, l.bcube = l.byHost, l.byHost
	if 1 < l.Hosts() && l.Hosts() < n {
		l.halving = newOrdering(dealt(l.byHost.ranks, halves(n)))
		l.bcube = newOrdering(dealt(l.byHost.ranks, radices(n)))
	}
	return l
}

// Size returns the number of ranks.
func (l *Layout) Size() int { return len(l.host) }

// Hosts returns the number of hosts.
func (l *Layout) Hosts() int { return len(l.members) }

// Host returns rank's host. Hosts count from 0 in order of their lowest rank.
func (l *Layout) Host(rank int) int { return l.host[rank] }
