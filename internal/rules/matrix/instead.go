package matrix

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
)

// instead lists single changes, to the call or to the settings, after which the call is native or composed.
// For an unsupported call, where there is none, it settles for a change to the call that merely makes it run.
func (p *Profile) instead(call Call, verdict Verdict, has hasFunc) string {
	change := p.otherCall(call, has, Verdict.inMode)
	if change == "" && verdict == Unsupported {
		change = p.otherCall(call, has, func(v Verdict) bool { return v != Unsupported })
	}
	changes := append([]string{change}, p.otherSettings(call, has)...)
	if way, ok := p.route(call, has); ok && way.Host {
		changes = append(changes, "GOCCL_POLICY=portable, which reduces on the host")
	}
	return strings.Join(slices.DeleteFunc(changes, func(s string) bool { return s == "" }), "; or ")
}

// otherCall describes the nearest call with a good verdict, or returns "".
func (p *Profile) otherCall(call Call, has hasFunc, good func(Verdict) bool) string {
	works := func(c Call) bool { return good(p.judge(c, has).Verdict) }
	if c := call; c.InPlace {
		if c.InPlace = false; works(c) {
			return "separate buffers for dst and src"
		}
	}
	for _, step := range slices.Backward(p.SizeSteps()) {
		if c := call; step <= c.Bytes {
			if c.Bytes = step - 1; works(c) {
				return fmt.Sprintf("calls of at most %d bytes", c.Bytes)
			}
		}
	}
	for _, t := range nearestTypes(call.DType) {
		c := call
		if c.DType = t; works(c) {
			return t.String() + " in place of " + call.DType.String()
		}
	}
	return ""
}

// nearestTypes orders the other types by how well they stand in for t: integers for integers and floats for floats,
// then the narrowest that holds every value of t, then the widest of the rest.
func nearestTypes(t hal.DType) []hal.DType {
	if t == 0 {
		return nil
	}
	unsigned := func(t hal.DType) bool { return t >= hal.Uint8 && t <= hal.Uint64 }
	distance := func(u hal.DType) int {
		d := 20 - u.Size()
		if u.Size() > t.Size() && (unsigned(t) || !unsigned(u)) {
			d = u.Size()
		}
		if u.IsFloat() != t.IsFloat() {
			d += 100
		}
		return d
	}
	others := slices.DeleteFunc(hal.DTypes(), func(u hal.DType) bool { return u == t })
	slices.SortStableFunc(others, func(a, b hal.DType) int { return cmp.Compare(distance(a), distance(b)) })
	return others
}

// otherSettings describes, for each setting, the nearest value that keeps the call in its mode.
func (p *Profile) otherSettings(call Call, has hasFunc) []string {
	if p.book == nil || p.judge(call, nil).Verdict.inMode() {
		return nil // the loaded library is what falls short
	}
	var found []string
	try := func(format string, values []string, has hasFunc, set func(*Target, string)) {
		for _, v := range values {
			t := p.Target
			set(&t, v)
			if q, err := Resolve(t); err == nil && !q.Discouraged() && q.judge(call, has).Verdict.inMode() {
				found = append(found, fmt.Sprintf(format, v))
				return
			}
		}
	}
	t := p.Target
	if t.Deterministic {
		try("HCCL_DETERMINISTIC=%s", []string{"false"}, has, func(t *Target, _ string) { t.Deterministic = false })
	}
	try("mode %s", p.Modes(), has, func(t *Target, v string) { t.Mode = v })
	try("graph %s", below(Graphs(), t.Graph), has, func(t *Target, v string) { t.Graph = v })
	// What the library has now says nothing about another scope or release.
	try("ranks within one %s", below(Scopes(), t.Scope), nil, func(t *Target, v string) { t.Scope = v })
	later := p.book.Releases[slices.Index(p.book.Releases, t.Release)+1:]
	try(p.book.Library+" %s", later, nil, func(t *Target, v string) { t.Release = v })
	return found
}

// below returns the values that come before v, the nearest first.
func below(values []string, v string) []string {
	values = values[:slices.Index(values, v)]
	slices.Reverse(values)
	return values
}
