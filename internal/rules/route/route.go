// Package route decides how a call is made from the calls that a library has. It is pure: the capability matrix
// judges a Route and package lower runs it, so the two cannot differ.
package route

import (
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Part is one kind of call. DType is 0 for Barrier, and Op is 0 unless Kind reduces.
type Part struct {
	Kind  hal.Kind
	DType hal.DType
	Op    hal.ReduceOp
}

// Method is the way in which a Route makes its call.
type Method uint8

// The methods. Where one names other operations, those take their own Route in turn.
const (
	Direct            Method = iota + 1 // one call of Via, which lays its data out as the call does
	Messages                            // a Send and a Recv for each pair of ranks that has data
	Broadcasts                          // a Broadcast from each rank, of its part of the result
	Windows                             // Via shows every rank all inputs, a window at a time, and each keeps its share
	OneElement                          // Barrier: one element through Via
	Reduces                             // a Reduce to each rank, of its part of the input
	AllReduceAndSlice                   // an AllReduce, of which each rank keeps its share
	ReduceBroadcast                     // AllReduce: Reduce, then Broadcast
	ScatterGather                       // AllReduce: ReduceScatter, then AllGather
	Divide                              // Avg: a Sum in type Wire, then a division on the host
	OnHost                              // AllToAll, a reduction on the host, then AllGather or Gather if need be
)

// Route is how one kind of call is made.
type Route struct {
	Parts  []Part // the library's calls that it is made of
	Native bool   // the library has this very call
	Host   bool   // the host reduces: the verdict is unsupported, and it runs only under the portable policy
	How    string // for people: "Gather from Send and Recv"

	Method Method
	Via    hal.Kind  // the call that Direct, Windows and OneElement make
	Wire   hal.DType // the type in which the data travels; its size divides the call's, except under Divide
	// Waits is true if the host has to read results on the way, so that the call cannot be left on a stream.
	Waits bool
}

// Find returns the best route for want, or false if the calls that has admits cannot make it at all.
func Find(want Part, has func(hal.Kind, hal.DType, hal.ReduceOp) bool) (Route, bool) {
	// A library divides the wrapped sum of integers, which is not their mean.
	l := library(func(k hal.Kind, t hal.DType, op hal.ReduceOp) bool { return !call.IntegerAvg(t, op) && has(k, t, op) })
	if want.Kind == hal.Barrier {
		want.DType = 0
	}
	if !want.Kind.Reduces() {
		want.Op = 0
	}
	switch {
	case l(want.Kind, want.DType, want.Op):
		return native(want), true
	case want.Kind == hal.Barrier:
		return l.barrier()
	case want.DType.Size() == 0:
		return Route{}, false
	case !want.Kind.Reduces():
		return l.move(want.Kind, want.DType)
	}
	if r, ok := l.reduce(want); ok {
		return r, true
	}
	if r, ok := l.average(want); ok {
		return r, true
	}
	return l.onHost(want)
}

// library reports whether the library has a call.
type library func(hal.Kind, hal.DType, hal.ReduceOp) bool

func native(want Part) Route {
	return Route{Parts: []Part{want}, Native: true, How: title(want.Kind), Method: Direct, Via: want.Kind, Wire: want.DType}
}

// carrier finds a type in which k can move elements of type t: t itself, bytes, or else any that divides it.
func (l library) carrier(k hal.Kind, t hal.DType) (hal.DType, bool) {
	for _, c := range append([]hal.DType{t, hal.Uint8, hal.Int8}, hal.DTypes()...) {
		if t.Size()%c.Size() == 0 && l(k, c, 0) && (k != hal.Send || l(hal.Recv, c, 0)) {
			return c, true
		}
	}
	return 0, false
}

type way struct {
	method Method
	via    hal.Kind
}

// ways lists the ways to make k, which only moves data, from the cheapest to the dearest.
func ways(k hal.Kind) []way {
	if k.PointToPoint() {
		return []way{{Direct, k}} // no collective can stand in: the other ranks take no part
	}
	all := []way{{Direct, k}}
	switch k {
	case hal.AllToAll, hal.AllToAllVC:
		all = append(all, way{Direct, hal.AllToAllV})
	case hal.AllGather:
		all = append(all, way{Direct, hal.AllGatherV})
	}
	all = append(all, way{Messages, hal.Send})
	switch k {
	case hal.AllGather, hal.AllGatherV:
		all = append(all, way{Broadcasts, hal.Broadcast})
	case hal.Scatter:
		all = append(all, way{Windows, hal.Broadcast})
	}
	for _, via := range []hal.Kind{hal.AllGather, hal.Broadcast, hal.AllGatherV, hal.AllToAll, hal.AllToAllV} {
		all = append(all, way{Windows, via})
	}
	return all
}

func (l library) move(k hal.Kind, t hal.DType) (Route, bool) {
	if l(k, t, 0) {
		return native(Part{Kind: k, DType: t}), true
	}
	for _, w := range ways(k) {
		wire, ok := l.carrier(w.via, t)
		if !ok {
			continue
		}
		r := Route{Parts: []Part{{Kind: w.via, DType: wire}}, How: title(k), Method: w.method, Via: w.via, Wire: wire}
		switch {
		case w.method == Messages:
			r.Parts = append(r.Parts, Part{Kind: hal.Recv, DType: wire})
			r.How += " from Send and Recv"
		case w.via != k:
			r.How += " from " + title(w.via)
		}
		if wire != t {
			r.How += ", with " + t.String() + " moved as " + wireName(wire)
		}
		// No rank of an AllToAllV knows the others' counts, and windows need them all.
		r.Waits = k == hal.AllToAllV && w.method == Windows
		return r, true
	}
	return Route{}, false
}

func (l library) barrier() (Route, bool) {
	types := append([]hal.DType{hal.Float32}, hal.DTypes()...)
	for _, t := range types {
		if l(hal.AllReduce, t, hal.Sum) {
			return Route{
				Parts: []Part{{hal.AllReduce, t, hal.Sum}}, How: "Barrier from AllReduce",
				Method: OneElement, Via: hal.AllReduce, Wire: t,
			}, true
		}
	}
	for _, t := range types {
		if r, ok := l.move(hal.AllGather, t); ok {
			r = compose(hal.Barrier, OneElement, t, r)
			r.Via = hal.AllGather
			return r, true
		}
	}
	return Route{}, false
}

// reduce makes a reduction from the library's other reductions of the same type and operator.
func (l library) reduce(want Part) (Route, bool) {
	k, t := want.Kind, want.DType
	own := func(k hal.Kind) (Route, bool) { return native(Part{k, t, want.Op}), l(k, t, want.Op) }
	if r, ok := own(k); ok {
		return r, true
	}
	rooted, hasRooted := own(hal.Reduce)
	if k != hal.AllReduce {
		if hasRooted {
			return compose(k, Reduces, t, rooted), true
		}
		all, ok := l.reduce(Part{hal.AllReduce, t, want.Op})
		return compose(k, AllReduceAndSlice, t, all), ok
	}
	if scatter, ok := own(hal.ReduceScatter); ok {
		if gather, ok := l.move(hal.AllGather, t); ok {
			return compose(k, ScatterGather, t, scatter, gather), true
		}
	}
	spread, ok := l.move(hal.Broadcast, t)
	return compose(k, ReduceBroadcast, t, rooted, spread), ok && hasRooted
}

// average makes Avg from Sum. Integers and narrow floats are summed in a wider form, since their sum may overflow where
// their average does not. That is no way around a type that the library cannot sum.
func (l library) average(want Part) (Route, bool) {
	if want.Op != hal.Avg {
		return Route{}, false
	}
	partial := call.PartialOf(want.DType, want.Op)
	sum, ok := l.reduce(Part{want.Kind, want.DType, hal.Sum})
	if ok {
		sum, ok = l.reduce(Part{want.Kind, partial.Type, hal.Sum})
	}
	r := Route{Parts: sum.Parts, How: "Avg as Sum and a division on the host", Method: Divide, Wire: partial.Type, Waits: true}
	if partial.Lanes > 1 {
		r.How += ", carried as 16-bit digits in int32"
	} else if partial.Widening > 1 {
		r.How += ", carried in " + partial.Type.String()
	}
	if !sum.Native {
		r.How += "; " + sum.How
	}
	return r, ok
}

func (l library) onHost(want Part) (Route, bool) {
	kinds := []hal.Kind{hal.AllToAll}
	switch want.Kind {
	case hal.AllReduce:
		kinds = append(kinds, hal.AllGather)
	case hal.Reduce:
		kinds = append(kinds, hal.Gather)
	}
	var moves []Route
	for _, k := range kinds {
		m, ok := l.move(k, want.DType)
		if !ok {
			return Route{}, false
		}
		moves = append(moves, m)
	}
	r := compose(want.Kind, OnHost, want.DType, moves...)
	r.How += ", reduced on the host"
	r.Host, r.Waits = true, true
	return r, true
}

// compose describes k as made of steps.
func compose(k hal.Kind, m Method, wire hal.DType, steps ...Route) Route {
	r := Route{Method: m, Wire: wire}
	var kinds []hal.Kind
	for _, step := range steps {
		for _, p := range step.Parts {
			if !slices.Contains(r.Parts, p) {
				r.Parts = append(r.Parts, p)
			}
			if !slices.Contains(kinds, p.Kind) {
				kinds = append(kinds, p.Kind)
			}
		}
	}
	r.How = title(k) + " from " + titles(kinds)
	return r
}
