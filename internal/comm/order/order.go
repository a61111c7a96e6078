// Package order finds calls that the ranks of one process have issued in a cyclic order. On the host such calls run at
// once and complete. On a device, which starts its kernels in order, each can wait for the next for ever.
package order

import (
	"slices"
	"sync"
)

// Key identifies a collective or a message on all its ranks.
type Key struct {
	Comm     string
	From, To int    // of a message; both -1 for a collective
	Number   uint64 // among those of its kind
}

// Graph holds the calls that are unfinished. Its zero value is ready, and it may be used from any goroutine.
type Graph struct {
	mu     sync.Mutex
	open   map[Key]*node
	search uint64 // numbers the searches
}

type node struct {
	before []*node // what its ranks issued just before it
	done   bool    // so it gains no more of those, and no cycle is closed at it
	seen   uint64
}

// Rank is one rank's place in a Graph.
type Rank struct{ last *node }

// Issue adds one or more operations that a rank has issued together, and reports whether the order is still free of cycles.
func (g *Graph) Issue(r *Rank, keys []Key) (sound bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == nil {
		g.open = map[Key]*node{}
	}
	var earlier []*node
	if r.last != nil {
		earlier = g.unfinished(r.last)
	}
	g.search++
	searched := false
	r.last, sound = &node{done: true}, true
	for _, key := range keys {
		n := g.open[key]
		if n == nil {
			n = new(node)
			g.open[key] = n
		} else if !searched {
			searched = true
			g.mark(earlier)
		}
		if n.seen == g.search {
			sound = false
		} else {
			n.before = append(n.before, earlier...)
		}
		r.last.before = append(r.last.before, n)
	}
	return sound
}

// mark marks nodes, and all that come before them, as seen by the current search.
func (g *Graph) mark(nodes []*node) {
	for _, n := range nodes {
		if n.seen != g.search {
			n.seen = g.search
			g.mark(n.before)
		}
	}
}

// unfinished returns the nearest unfinished calls before a node that is done, and lets go of those in between.
func (g *Graph) unfinished(done *node) []*node {
	g.search++
	var found []*node
	for todo := slices.Clone(done.before); len(todo) > 0; {
		n := todo[len(todo)-1]
		switch todo = todo[:len(todo)-1]; {
		case n.seen == g.search:
		case n.done:
			todo = append(todo, n.before...)
		default:
			found = append(found, n)
		}
		n.seen = g.search
	}
	done.before = found
	return found
}

// Finish says that operations have ended on some rank, so all their ranks have issued them.
func (g *Graph) Finish(keys []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, key := range keys {
		if n := g.open[key]; n != nil {
			delete(g.open, key)
			n.done = true
			g.unfinished(n)
		}
	}
}
