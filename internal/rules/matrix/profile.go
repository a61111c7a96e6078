package matrix

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/data"
)

// Profile is the rules for one Target. It never changes, and may be used from several goroutines.
type Profile struct {
	Target Target // with defaults filled in, names in their canonical spelling, and the release whose rules apply

	book    *rulebook // nil without a product
	mode    *mode     // nil if the product has no modes
	accepts []*rule   // what is valid at all
	stays   []*rule   // what runs in the mode
}

// Resolve finds the rules for t. Errors wrap hal.ErrInvalid and list the valid names.
func Resolve(t Target) (*Profile, error) {
	product, err := FindProduct(t.Product)
	if err != nil {
		return nil, err
	}
	t.Product = product.Name
	book, err := loadRulebook(product.Rules)
	if err != nil {
		return nil, err
	}
	if t.Release, err = book.findRelease(t.Product, t.Release); err != nil {
		return nil, err
	}
	if t.Ranks < 0 || t.Ranks > math.MaxInt32 {
		return nil, fmt.Errorf("%w: %d ranks; use 1 to %d", hal.ErrInvalid, t.Ranks, math.MaxInt32)
	}
	t.Ranks = cmp.Or(t.Ranks, 2)
	if err := cmp.Or(
		choose("scope", &t.Scope, Scopes()),
		choose("graph", &t.Graph, Graphs()),
		choose("workload", &t.Workload, Workloads()),
	); err != nil {
		return nil, err
	}

	p := &Profile{Target: t, book: book}
	p.accepts = p.inForce(book.Accepts)
	if p.mode, err = p.findMode(t.Mode); err != nil {
		return nil, err
	}
	if p.mode != nil {
		p.Target.Mode, p.stays = p.mode.Name, p.inForce(p.mode.Rules)
	}
	return p, nil
}

// Unlimited returns the profile of a backend without a product: what the backend has alone decides.
func Unlimited() *Profile { return &Profile{} }

func (p *Profile) inForce(rules []rule) []*rule {
	var found []*rule
	for i := range rules {
		if p.book.covers(rules[i].reach, p.Target.Product, p.Target.Release) {
			found = append(found, &rules[i])
		}
	}
	return found
}

func (p *Profile) modes() []*mode {
	if p.book == nil {
		return nil
	}
	var found []*mode
	for i := range p.book.Modes {
		if p.book.covers(p.book.Modes[i].reach, p.Target.Product, p.Target.Release) {
			found = append(found, &p.book.Modes[i])
		}
	}
	return found
}

func (p *Profile) findMode(name string) (*mode, error) {
	same := func(s string) bool { return data.SameName(s, name) }
	for _, m := range p.modes() {
		if name == "" || same(m.Name) || slices.ContainsFunc(m.Aliases, same) {
			return m, nil
		}
	}
	switch {
	case name == "":
		return nil, nil
	case len(p.book.Modes) == 0:
		return nil, fmt.Errorf("%w: unknown mode %q; %s has no modes, so leave it out", hal.ErrInvalid, name, p.Target.Product)
	}
	return nil, fmt.Errorf("%w: unknown mode %q for %s with %s; use one of %s",
		hal.ErrInvalid, name, p.Target.Product, p.Library(), strings.Join(p.Modes(), ", "))
}

// Modes lists the modes of this product and release, the default first. Most products have none.
func (p *Profile) Modes() []string {
	var names []string
	for _, m := range p.modes() {
		names = append(names, m.Name)
	}
	return names
}

// Discouraged reports whether the vendor advises against the mode.
func (p *Profile) Discouraged() bool { return p.mode != nil && p.mode.Discouraged }

// Library names the release whose rules apply, as in "CANN 8.1".
func (p *Profile) Library() string {
	if p.book == nil {
		return "The backend"
	}
	return p.book.Library + " " + p.Target.Release
}

// Has reports whether the vendor itself accepts this very call.
func (p *Profile) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	return p.broken(p.accepts, Call{Kind: k, DType: t, Op: r}.tidy()) == nil
}

// broken returns the first of the rules that the call breaks, or nil.
func (p *Profile) broken(rules []*rule, call Call) *rule {
	for _, r := range rules {
		if r.Only != nil && r.selects(&p.Target, call) && !r.Only.admits(&p.Target, call) {
			return r
		}
	}
	return nil
}

// SizeSteps lists, in ascending order, each Call.Bytes at which a verdict may differ from that for one byte less.
func (p *Profile) SizeSteps() []int {
	var steps []int
	for _, r := range p.stays {
		for _, c := range r.conditions() {
			if c.byteLimit(p.Target.Ranks) == 0 {
				continue
			}
			// An average may travel in a wider form, and then meets the limit at a half or a quarter.
			for _, widening := range []int{1, 2, 4} {
				steps = append(steps, c.byteLimit(p.Target.Ranks)/widening+1)
			}
		}
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}
