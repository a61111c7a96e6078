package envcheck

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Checker follows a series of assignments. It checks each value, and the combination that they leave.
type Checker struct {
	index    *index
	product  string // if known from elsewhere than GOCCL_PRODUCT
	state    state
	changes  int
	findings []Finding
	reported map[Finding]bool

	file   string                          // the library's own file that is being read, if any
	locate func(line int, name string) int // gives the file's line for one of the text being read
}

// NewChecker returns a Checker for the variables of every library.
func NewChecker() (*Checker, error) { return newChecker("", Libraries()...) }

func newChecker(product string, libraries ...string) (*Checker, error) {
	x, err := newIndex(libraries...)
	if err != nil {
		return nil, err
	}
	same := func(line int, _ string) int { return line }
	return &Checker{index: x, product: product, state: state{}, reported: map[Finding]bool{}, locate: same}, nil
}

// Knows reports whether a catalogue has this name.
func (c *Checker) Knows(name string) bool { return c.index.variables[name] != nil }

// Fits reports whether the variable has a grammar of its own, unlike a path or free text, and value follows it.
func (c *Checker) Fits(name, value string) bool {
	v := c.index.variables[name]
	if v == nil || v.Type == "text" || v.Type == "path" {
		return false
	}
	r := v.check(value)
	return r == nil || r.severity != Error
}

// Set checks an assignment. An empty value counts as none.
func (c *Checker) Set(line int, name, value string) {
	if !c.Knows(name) && serviceLink.MatchString(name+"="+value) {
		return
	}
	v := c.lookup(line, name)
	if v == nil {
		return
	}
	if value == "" {
		c.Unset(name)
		return
	}
	r := v.check(value)
	c.remark(line, name, r)
	if r != nil && r.severity == Error {
		value = ""
	}
	c.state[name] = assignment{name: name, value: value, file: c.file, line: c.locate(line, name)}
	c.changes++
}

// SetUnknown notes an assignment whose value cannot be known, and why.
func (c *Checker) SetUnknown(line int, name, why string) {
	if c.lookup(line, name) != nil {
		c.remark(line, name, &remark{Unchecked, why})
		c.state[name] = assignment{name: name, line: c.locate(line, name)}
		c.changes++
	}
}

// Mention notes a name in text that is not read, and so may or may not set it.
func (c *Checker) Mention(line int, name, why string) {
	if c.lookup(line, name) != nil {
		c.remark(line, name, &remark{Unchecked, why})
	}
}

// Inside calls read for a text within the present one, such as a script in YAML. locate turns its lines into the outer text's.
func (c *Checker) Inside(locate func(line int, name string) int, read func()) {
	outer := c.locate
	c.locate = func(line int, name string) int { return outer(locate(line, name), name) }
	read()
	c.locate = outer
}

// Unset forgets a variable.
func (c *Checker) Unset(name string) {
	if _, ok := c.state[name]; ok {
		delete(c.state, name)
		c.changes++
	}
}

// Command checks the assignments that assign makes as those of one command, which leave nothing behind.
func (c *Checker) Command(assign func()) { c.aside(assign, true) }

// Part is as Command, for assignments to which another file may add.
func (c *Checker) Part(assign func()) { c.aside(assign, false) }

// Branch checks each arm's assignments apart from the others'. Afterwards, what any arm changed has an unknown value.
func (c *Checker) Branch(arms ...func()) {
	before, changed := c.state, state{}
	for _, arm := range arms {
		for name, a := range c.aside(arm, false) {
			if a != before[name] {
				changed[name] = assignment{name: name, line: a.line, maybe: true}
			}
		}
	}
	maps.Copy(c.state, changed)
}

// aside runs assign on a copy of the state, checks that copy and returns it.
func (c *Checker) aside(assign func(), complete bool) state {
	before, changes := c.state, c.changes
	c.state = maps.Clone(before)
	assign()
	if c.changes != changes {
		c.checkCombination(complete)
	}
	after := c.state
	c.state, c.changes = before, changes
	return after
}

// Report adds a finding, unless it is there already.
func (c *Checker) Report(f Finding) {
	f.File, f.Line = c.file, c.locate(f.Line, f.Name)
	c.add(f)
}

func (c *Checker) add(f Finding) {
	if !c.reported[f] {
		c.reported[f], c.findings = true, append(c.findings, f)
	}
}

// Findings ends the series, and returns all that was found in order of file and line.
func (c *Checker) Findings() []Finding {
	c.checkCombination(true)
	slices.SortStableFunc(c.findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	return c.findings
}

func (c *Checker) lookup(line int, name string) *Variable {
	v := c.index.variables[name]
	if v == nil {
		if r := c.index.unknown(name); r != nil {
			if !madeOf(name, nameCharacters) || len(name) > longestName {
				name = quote(name)
			}
			c.remark(line, name, r)
		}
	}
	return v
}

func (c *Checker) remark(line int, name string, r *remark) {
	if r != nil {
		c.Report(Finding{Severity: r.severity, Line: line, Name: name, Text: r.text})
	}
}

// remarkOn remarks on an earlier assignment.
func (c *Checker) remarkOn(a assignment, r *remark) {
	if r != nil {
		c.add(Finding{r.severity, a.file, a.line, a.name, r.text})
	}
}

func (c *Checker) checkCombination(complete bool) {
	product, _ := matrix.FindProduct(cmp.Or(c.product, c.state["GOCCL_PRODUCT"].value)) // empty if it is not known
	for _, catalogue := range c.index.catalogues {
		for _, v := range catalogue.Variables {
			a, set := c.state.effective(v)
			for _, alias := range v.Aliases {
				if old, ok := c.state[alias]; ok && a.name != alias && !a.maybe {
					c.remarkOn(old, warn("it has no effect, since %s overrides this old name", a.name))
				}
			}
			if set && a.value != "" && product.Name != "" {
				c.remarkOn(a, c.checkForProduct(v, a.value, product))
			}
		}
		for _, conflict := range catalogue.Conflicts {
			if conflict.holds(c.state, product.Rules, complete) {
				a, _ := c.state.effective(conflict.tests[0].variable)
				c.remarkOn(a, &remark{conflict.Severity, conflict.Text})
			}
		}
	}
}

// checkForProduct checks a release or a mode against the capability matrix.
func (c *Checker) checkForProduct(v *Variable, value string, product matrix.Product) *remark {
	var err error
	switch {
	case v.Type == "release":
		_, err = matrix.Resolve(matrix.Target{Product: product.Name, Release: value})
	case v.Type == "mode" && strings.EqualFold(product.Library, v.catalogue.Title):
		releases, given := product.Releases(), c.state["GOCCL_RELEASE"].value
		if _, err := matrix.Resolve(matrix.Target{Product: product.Name, Release: given}); err == nil && given != "" {
			releases = []string{given}
		}
		for _, release := range releases {
			var p *matrix.Profile
			if p, err = matrix.Resolve(matrix.Target{Product: product.Name, Release: release, Mode: value}); err != nil {
				continue
			}
			if p.Discouraged() {
				return warn("%s", p.Remarks())
			}
			return nil
		}
	}
	if err != nil {
		return reject("%s", strings.TrimPrefix(err.Error(), hal.ErrInvalid.Error()+": "))
	}
	return nil
}
