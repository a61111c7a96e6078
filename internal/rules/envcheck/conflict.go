package envcheck

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A conflict is a combination of settings that does not do what it seems to. It is reported on the first variable.
type conflict struct {
	When     []string `yaml:"when"`
	Only     []string `yaml:"only"`
	Except   []string `yaml:"except"`
	Severity Severity `yaml:"severity"`
	Text     string   `yaml:"text"`

	tests []test
}

// A test is one entry of conflict.When: "NAME set", "NAME unset", "NAME = A B ...", "NAME < X" or "NAME > X".
type test struct {
	variable *Variable
	operator string
	operands []string
	other    *Variable // X, if it is a variable
}

func (c *conflict) prepare(catalogue *Catalogue) error {
	c.Severity = cmp.Or(c.Severity, Warning)
	if len(c.When) == 0 || c.Text == "" || c.Severity != Warning && c.Severity != Error {
		return errors.New("a conflict needs when and text, and its severity is warning or error")
	}
	for i, text := range c.When {
		words := strings.Fields(text)
		if len(words) < 2 || catalogue.find(words[0]) == nil {
			return fmt.Errorf("%q tests no variable of this catalogue", text)
		}
		t, ok := test{variable: catalogue.find(words[0]), operator: words[1], operands: words[2:]}, false
		switch t.operator {
		case "set", "unset":
			ok = len(t.operands) == 0 && (i > 0 || t.operator == "set")
		case "=":
			ok = len(t.operands) > 0
		case "<", ">":
			operand := strings.Join(t.operands, " ")
			t.other = catalogue.find(operand)
			ok = t.other != nil || madeOf(operand, decimalDigits)
		}
		if !ok {
			return fmt.Errorf("%q is no test", text)
		}
		c.tests = append(c.tests, t)
	}
	return nil
}

// holds reports whether the conflict is in s. rules names the product's rules, if it is known.
// Unless s is complete, a variable that is unset may yet be set.
func (c *conflict) holds(s state, rules string, complete bool) bool {
	if c.Only != nil && !slices.Contains(c.Only, rules) || slices.Contains(c.Except, rules) {
		return false
	}
	return !slices.ContainsFunc(c.tests, func(t test) bool { return !t.holds(s, complete) })
}

func (t test) holds(s state, complete bool) bool {
	a, set := s.effective(t.variable)
	switch {
	case t.operator == "unset":
		return !set && complete
	case t.operator == "set" || !set:
		return set && !a.maybe
	case t.operator == "=":
		return slices.ContainsFunc(t.operands, func(o string) bool { return strings.EqualFold(o, strings.TrimSpace(a.value)) })
	}
	left, ok := s.amount(t.variable)
	right, err := strconv.ParseFloat(t.operands[0], 64)
	known := err == nil
	if t.other != nil {
		right, known = s.amount(t.other)
	}
	return ok && known && (t.operator == "<" && left < right || t.operator == ">" && left > right)
}

// An assignment is the value that a name has, and where it got it.
type assignment struct {
	name  string
	value string // empty if it is not known, or not valid
	file  string
	line  int
	maybe bool // it was made in a branch that need not have run
}

// state holds the catalogued names that are set.
type state map[string]assignment

// effective returns the assignment that v's library follows: the name wins over an alias.
func (s state) effective(v *Variable) (assignment, bool) {
	a, ok := s[v.Name]
	for i := 0; !ok && i < len(v.Aliases); i++ {
		a, ok = s[v.Aliases[i]]
	}
	return a, ok
}

// amount returns v's value as a number, unless that only stands for something else, as -2 for the default.
func (s state) amount(v *Variable) (float64, bool) {
	a, _ := s.effective(v)
	if a.value == "" {
		return 0, false
	}
	if n, r := v.integer(a.value); r == nil {
		return float64(n), !slices.Contains(v.Values.names, strconv.FormatInt(n, 10))
	}
	f, err := strconv.ParseFloat(a.value, 64)
	return f, err == nil
}
