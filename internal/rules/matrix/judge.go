package matrix

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	checked "github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/rules/route"
)

// hasFunc reports whether a library has a call.
type hasFunc = func(hal.Kind, hal.DType, hal.ReduceOp) bool

// tidy clears the fields that c's kind does not have.
func (c Call) tidy() Call {
	if c.Kind == hal.Barrier {
		return Call{Kind: hal.Barrier}
	}
	if !c.Kind.Reduces() {
		c.Op = 0
	}
	return c
}

// Validate returns an error, wrapping hal.ErrInvalid, unless c has the fields that its kind needs.
func (c Call) Validate() error {
	switch {
	case !slices.Contains(hal.Kinds(), c.Kind):
		return unknown("collective", c.Kind.String(), Names(hal.Kinds()))
	case c.Kind != hal.Barrier && c.DType.Size() == 0:
		return unknown("type", c.DType.String(), Names(hal.DTypes()))
	case c.Kind.Reduces() && !slices.Contains(hal.ReduceOps(), c.Op):
		return unknown("reduction", c.Op.String(), Names(hal.ReduceOps()))
	case c.Bytes < 0:
		return fmt.Errorf("%w: a size of %d bytes", hal.ErrInvalid, c.Bytes)
	}
	return nil
}

// String names the call, as in "allreduce float32 sum".
func (c Call) String() string {
	s := c.Kind.String()
	if c.DType != 0 {
		s += " " + c.DType.String()
	}
	if c.Op != 0 {
		s += " " + c.Op.String()
	}
	return s
}

// Calls lists every combination of kind, type and reduction.
func Calls() []Call {
	var calls []Call
	for _, k := range hal.Kinds() {
		for _, t := range hal.DTypes() {
			for _, r := range hal.ReduceOps() {
				calls = append(calls, Call{Kind: k, DType: t, Op: r}.tidy())
			}
		}
	}
	return slices.Compact(calls)
}

// Judge gives the verdict on a call. has, unless nil, narrows p.Has to what the loaded library offers.
func (p *Profile) Judge(call Call, has func(hal.Kind, hal.DType, hal.ReduceOp) bool) Answer {
	call = call.tidy()
	a := p.judge(call, has)
	if !a.Verdict.inMode() {
		a.Instead = p.instead(call, a.Verdict, has)
	}
	return a
}

func (v Verdict) inMode() bool { return v == Native || v == Composed }

func (p *Profile) route(call Call, has hasFunc) (route.Route, bool) {
	return route.Find(route.Part{Kind: call.Kind, DType: call.DType, Op: call.Op},
		func(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
			return p.Has(k, t, r) && (has == nil || has(k, t, r))
		})
}

func (p *Profile) judge(call Call, has hasFunc) Answer {
	way, ok := p.route(call, has)
	if ok && way.Native {
		if r := p.broken(p.stays, call); r != nil {
			return Answer{Verdict: Fallback, Reason: r.Reason, Source: r.Source}
		}
		return p.native(call)
	}

	a := Answer{Verdict: Unsupported, Reason: "The loaded library has no " + call.String() + ".", Source: "the loaded library"}
	if r := p.broken(p.accepts, call); r != nil {
		a.Reason, a.Source = r.Reason, r.Source
	} else if checked.IntegerAvg(call.DType, call.Op) && (has == nil || has(call.Kind, call.DType, call.Op)) {
		a.Reason, a.Source = "The library's own Avg of integers is wrong where their sum overflows.", p.native(call).Source
	}
	if !ok || way.Host {
		return a
	}
	a.Verdict, a.Reason = Composed, way.How+". "+a.Reason
	var parts []Call
	for _, part := range way.Parts {
		c := call.as(part)
		if r := p.broken(p.stays, c); r != nil {
			return Answer{Verdict: Fallback, Reason: way.How + ". " + r.Reason, Source: r.Source}
		}
		parts = append(parts, c)
	}
	a.Reason += p.remarks(parts...)
	return a
}

// as returns the library call that carries c's data as part.
func (c Call) as(part route.Part) Call {
	if c.Op == hal.Avg && part.Op == hal.Sum {
		widening := checked.PartialOf(c.DType, c.Op).Widening
		c.Bytes = min(c.Bytes, math.MaxInt/widening) * widening
	}
	c.Kind, c.DType, c.Op = part.Kind, part.DType, part.Op
	return c
}

func (p *Profile) native(call Call) Answer {
	a := Answer{Verdict: Native, Reason: p.Library() + " has this call", Source: "the loaded library"}
	switch {
	case p.mode != nil:
		a.Reason += ", in mode " + p.mode.Name
		a.Source = p.mode.Source + "; " + p.book.Source
	case p.book != nil:
		a.Source = p.book.Source
	}
	a.Reason += "." + p.remarks(call)
	return a
}

// remarks returns, each after a space, the remarks on any of the calls.
func (p *Profile) remarks(calls ...Call) string {
	var text strings.Builder
	for _, r := range slices.Concat(p.accepts, p.stays) {
		if r.Only == nil && slices.ContainsFunc(calls, func(c Call) bool { return r.selects(&p.Target, c) }) {
			text.WriteString(" " + r.Reason)
		}
	}
	return text.String()
}
