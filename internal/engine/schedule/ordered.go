package schedule

// The ordered algorithm is direct: every member sends each block straight to its owner, which folds all n contributions
// in one pass. That makes it the one algorithm whose bits are those of a plain loop over the ranks. It takes one step
// each way and sends the fewest bytes possible, (n-1)/n of the vector, but in n-1 messages on n-1 connections.

func orderedScatter(g group) Timeline {
	t := Timeline{Ticks: 1, Steps: make([]Timed, 0, 2*g.size)}
	for i := 1; i < g.size; i++ {
		to := (g.me + i) % g.size // staggered, so that members do not all start on the same peer
		g.send(&t, 0, to, only(to))
	}
	for from := range g.size {
		if from != g.me {
			g.fold(&t, 0, from, only(g.me), true)
		}
	}
	return t
}

// orderedReduce shares the folding out as orderedScatter does, then collects the results.
func orderedReduce(g group) Timeline {
	collect := Timeline{Ticks: 1}
	if g.me != 0 {
		g.send(&collect, 0, 0, only(g.me))
	} else {
		for from := 1; from < g.size; from++ {
			g.each(&collect, 0, Step{Action: Recv, Peer: g.rank(from)}, only(from))
		}
	}
	return orderedScatter(g).then(collect)
}
