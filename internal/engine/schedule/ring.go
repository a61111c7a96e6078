package schedule

// The ring cuts the vector into n blocks that all travel at once, each starting just after its owner and gathering one
// contribution per hop. It sends the fewest bytes possible, (n-1)/n of the vector each way, and each member talks to two
// neighbours only, but it takes n-1 steps each way. Members are lined up by host, so one stream enters and leaves a host.

func ringScatter(g group) Timeline {
	n := g.size
	t := Timeline{Ticks: n - 1, Steps: make([]Timed, 0, 2*n)}
	next, previous := (g.me+1)%n, (g.me+n-1)%n
	for tick := range t.Ticks {
		g.send(&t, tick, next, only((previous-tick+n)%n))
		g.fold(&t, tick, previous, only((previous-tick-1+n)%n), tick == t.Ticks-1)
	}
	return t
}

// ringReduce passes the vector along a chain. Pipelined in c chunks, it takes n+c-2 steps of 1/c of the vector.
func ringReduce(g group) Timeline {
	t := Timeline{Ticks: g.size - 1}
	if g.me < g.size-1 {
		g.foldAll(&t, t.Ticks-1-g.me, g.me+1, g.me == 0)
	}
	if g.me > 0 {
		g.sendAll(&t, t.Ticks-g.me, g.me-1)
	}
	return t
}
