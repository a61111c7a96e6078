package schedule

import "github.com/ccl/ccl/hal"

// The two-level schedule cuts the vector into lanes, and gives each lane one carrier on every host. A host's ranks fold each
// lane directly into its carrier, the carriers of a lane run the algorithm between hosts, and they hand the result to their
// neighbours. So a host puts one copy of the vector on the network, not one per rank, and its ranks share that work.
//
// There are as many lanes as the largest host has ranks, and a smaller host's ranks carry several each. In AllGather and
// ReduceScatter, lane i holds the parts of every host's i-th rank.
type lanes struct {
	*Layout
	kind       hal.Kind
	rank, root int
	width      int // blocks in a lane
}

func (l *Layout) twoLevel(a Algo, k hal.Kind, rank, root int) Timeline {
	s := lanes{Layout: l, kind: k, rank: rank, root: root, width: a.width(k, l.Hosts())}
	blocks := s.most * s.width
	if parted(k) {
		blocks = l.Size()
	}
	in, across := s.foldIn(), s.across(a)
	var t Timeline
	switch {
	case k == hal.Reduce:
		t = in.then(across).then(s.collect())
	case k == hal.Broadcast:
		t = s.collect().reversed().then(across).then(in.reversed().sparing(root, rank))
	case parted(k) && k.Reduces():
		t = in.then(across)
	case parted(k):
		t = across.then(in.reversed())
	default:
		out := in.reversed()
		t = in.then(across).then(out)
	}
	t.Blocks = blocks
	return t
}

// carrier returns the rank that carries a lane on a host. The root carries lane 0.
func (s lanes) carrier(lane, host int) int {
	if host == s.host[s.root] {
		lane += s.local[s.root]
	}
	return s.members[host][lane%len(s.members[host])]
}

// part returns the block that a host owns in a lane of an AllGather or ReduceScatter, or -1.
func (s lanes) part(lane, host int) int {
	if lane >= len(s.members[host]) {
		return -1
	}
	return s.members[host][lane]
}

// move adds a step for all blocks of a lane.
func (s lanes) move(t *Timeline, action Action, peer, lane int) {
	step := Step{Action: action, Peer: peer}
	if parted(s.kind) {
		group{block: func(host int) int { return s.part(lane, host) }}.each(t, 0, step, span{0, s.Hosts()})
		return
	}
	step.From, step.To = lane*s.width, (lane+1)*s.width
	t.add(0, step)
}

// foldIn folds a host's contributions to each lane into its carrier.
func (s lanes) foldIn() Timeline {
	t := Timeline{Ticks: 1}
	host := s.host[s.rank]
	for lane := range s.most {
		if carrier := s.carrier(lane, host); carrier != s.rank {
			s.move(&t, Send, carrier, lane)
			continue
		}
		for _, peer := range s.members[host] {
			if peer != s.rank {
				s.move(&t, Reduce, peer, lane)
			}
		}
	}
	return t
}

// collect brings the lanes from the carriers on the root's host to the root.
func (s lanes) collect() Timeline {
	t := Timeline{Ticks: 1}
	for lane := range s.most {
		switch carrier := s.carrier(lane, s.host[s.root]); {
		case carrier == s.root:
		case s.rank == carrier:
			s.move(&t, Send, s.root, lane)
		case s.rank == s.root:
			s.move(&t, Recv, carrier, lane)
		}
	}
	return t
}

// across runs the algorithm between hosts, in the lanes that this rank carries.
func (s lanes) across(a Algo) Timeline {
	var t Timeline
	host, hosts := s.host[s.rank], s.Hosts()
	for lane := range s.most {
		if s.carrier(lane, host) != s.rank {
			continue
		}
		// Without a root, each lane starts on another host, which spreads the members that an algorithm loads most.
		first := lane * hosts / s.most
		if s.kind.Rooted() {
			first = s.host[s.root]
		}
		g := group{
			size:  hosts,
			me:    (host - first + hosts) % hosts,
			rank:  func(member int) int { return s.carrier(lane, (first+member)%hosts) },
			width: s.width,
		}
		shift := lane * s.width
		if parted(s.kind) {
			g.block, shift = func(member int) int { return s.part(lane, (first+member)%hosts) }, 0
		}
		t.overlay(a.run(s.kind, g), 0, shift)
	}
	return t
}
