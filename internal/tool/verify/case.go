// Package verify checks the values that a communicator's operations give, through ccl's public API.
// Package haltest, "ccl verify" and "ccl bench" share it. Expected values come from plain loops.
package verify

import (
	"fmt"
	"strings"

	"github.com/ccl/ccl/hal"
)

// Place says where a case's buffers live.
type Place uint8

// The places.
const (
	Slices    Place = iota // Go slices
	Allocated              // memory from Alloc
	Mixed                  // either, differing between ranks and between dst and src
)

func (p Place) String() string { return [...]string{"Go slices", "Alloc memory", "mixed memory"}[p] }

// Case describes one use of an operation. It is the same on all ranks.
//
// Send stands for a batch in which every rank sends to the rank Root places after it, which may be itself.
// Recv stands for a lone Send from rank Root and its Recv on the next rank, and needs two ranks.
type Case struct {
	Kind    hal.Kind
	DType   hal.DType    // ignored for Barrier
	Op      hal.ReduceOp // ignored unless Kind.Reduces
	Count   int          // elements in one rank's part
	Uneven  bool         // in the V forms, parts differ from Count, and some are empty
	Root    int
	InPlace bool // ignored unless HasInPlace(Kind)
	Place   Place
	Skewed  bool // buffers are aligned to the element only
	Seed    int  // chooses the values
}

// HasInPlace reports whether the operation has both an in-place form and another.
func HasInPlace(k hal.Kind) bool {
	return k.Reduces() || k == hal.AllGather || k == hal.AllGatherV || k == hal.Gather || k == hal.Scatter
}

// Parts returns how many parts of Count elements the operation's larger buffer has on n ranks.
func Parts(k hal.Kind, n int) int {
	if k == hal.AllReduce || k == hal.Reduce || k == hal.Broadcast || k == hal.Barrier || k.PointToPoint() {
		return 1
	}
	return n
}

func (cs Case) String() string {
	if cs.Kind == hal.Barrier {
		return cs.Kind.String()
	}
	name := fmt.Sprint(cs.Kind, " ", cs.DType)
	if cs.Kind.Reduces() {
		name += " " + cs.Op.String()
	}
	details := []string{fmt.Sprint("count ", cs.Count)}
	if cs.Kind.Rooted() {
		details = append(details, fmt.Sprint("root ", cs.Root))
	}
	if cs.InPlace && HasInPlace(cs.Kind) {
		details = append(details, "in place")
	}
	return fmt.Sprintf("%s (%s, %s)", name, strings.Join(details, ", "), cs.Place)
}

// part is the number of elements that go from one of n ranks to another.
// The gathers and scatters, which have one count per rank, use part(n, rank, 0).
func (cs Case) part(n, from, to int) int {
	switch cs.Kind {
	case hal.AllGatherV, hal.ReduceScatterV, hal.AllToAllV, hal.AllToAllVC:
		if !cs.Uneven || cs.Count == 0 {
			break
		}
		if n > 1 && (from+2*to+cs.Seed)%4 == 0 {
			return 0
		}
		return cs.Count + (3*from+to)%5
	}
	return cs.Count
}

// allRanks as a piece's origin stands for the reduction over all ranks.
const allRanks = -1

// A piece is a stretch of dst that comes from one stretch of a rank's src.
type piece struct {
	origin, start, count int
}

// A shape is what a case means for one rank, in elements.
type shape struct {
	src                  int     // the length of src
	dst                  []piece // what dst is made of, in order
	own                  int     // in place: where the smaller buffer starts in the larger
	dstCounts, srcCounts []int
	matrix               [][]int
}

func (s shape) dstLen() (n int) {
	for _, p := range s.dst {
		n += p.count
	}
	return n
}

func total(counts []int) (n int) {
	for _, c := range counts {
		n += c
	}
	return n
}

func (cs Case) shape(rank, n int) shape {
	list := func(count func(r int) int) []int {
		counts := make([]int, n)
		for r := range counts {
			counts[r] = count(r)
		}
		return counts
	}
	parts := list(func(r int) int { return cs.part(n, r, 0) })
	sentBy := func(from int) []int { return list(func(to int) int { return cs.part(n, from, to) }) }
	isRoot, before := rank == cs.Root, total(parts[:rank])

	s := shape{src: cs.Count}
	switch cs.Kind {
	case hal.AllReduce, hal.Reduce:
		if cs.Kind == hal.AllReduce || isRoot {
			s.dst = []piece{{allRanks, 0, cs.Count}}
		}
	case hal.Broadcast:
		s.dst = []piece{{cs.Root, 0, cs.Count}}
	case hal.AllGather, hal.AllGatherV, hal.Gather:
		s.src, s.dstCounts = parts[rank], parts
		if cs.Kind != hal.Gather || isRoot {
			s.own = before
			for r, count := range parts {
				s.dst = append(s.dst, piece{r, 0, count})
			}
		}
	case hal.ReduceScatter, hal.ReduceScatterV:
		s.src, s.own, s.srcCounts = total(parts), before, parts
		s.dst = []piece{{allRanks, before, parts[rank]}}
	case hal.Scatter:
		s.src, s.dst = 0, []piece{{cs.Root, before, cs.Count}}
		if isRoot {
			s.src, s.own = total(parts), before
		}
	case hal.AllToAll, hal.AllToAllV, hal.AllToAllVC:
		for from := range n {
			row := sentBy(from)
			s.matrix = append(s.matrix, row)
			s.dstCounts = append(s.dstCounts, row[rank])
			s.dst = append(s.dst, piece{from, total(row[:rank]), row[rank]})
		}
		s.srcCounts = s.matrix[rank]
		s.src = total(s.srcCounts)
	case hal.Send:
		s.dst = []piece{{(rank + n - cs.Root) % n, 0, cs.Count}}
	case hal.Recv:
		if rank == (cs.Root+1)%n {
			s.dst = []piece{{cs.Root, 0, cs.Count}}
		}
	case hal.Barrier:
		s.src = 0
	}
	return s
}
