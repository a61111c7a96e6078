package envcheck

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ccl/ccl/hal"
)

// Names lists the name and aliases of every catalogued variable.
func Names() []string {
	x, err := newIndex(Libraries()...)
	if err != nil {
		return nil
	}
	return x.names
}

// Explain describes a variable, whose name or alias may be in any letter case.
// For an unknown one the error wraps hal.ErrInvalid.
func Explain(name string) (string, error) {
	x, err := newIndex(Libraries()...)
	if err != nil {
		return "", err
	}
	upper := strings.ToUpper(name)
	if v := x.variables[upper]; v != nil {
		return v.explain(), nil
	}
	near := slices.DeleteFunc(slices.Clone(x.names), func(known string) bool { return !strings.Contains(known, upper) })
	if meant := x.likely(name); meant != "" {
		near = []string{meant}
	}
	if len(near) == 0 || name == "" {
		return "", fmt.Errorf("%w: no catalogue has %s; 'ccl env explain --list' names them all", hal.ErrInvalid, quote(name))
	}
	return "", fmt.Errorf("%w: no catalogue has %s; did you mean %s?", hal.ErrInvalid, quote(name), strings.Join(near, ", "))
}

// Meanings returns the listed values that have a meaning, each with it.
func (v *Variable) Meanings() [][2]string {
	var pairs [][2]string
	for i, meaning := range v.Values.meanings {
		if meaning != "" {
			pairs = append(pairs, [2]string{v.Values.names[i], meaning})
		}
	}
	return pairs
}

func (v *Variable) explain() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s (%s)\n%s\n\n", v.Name, v.catalogue.Title, v.About)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(label, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s\t%s\n", label, value)
		}
	}
	row("Accepts", v.Accepts())
	for _, pair := range v.Meanings() {
		row("  "+pair[0], pair[1])
	}
	row("Letter case", map[string]string{"any": "does not matter", "exact": "matters"}[v.Case])
	if v.Default == "" && v.Unset == "" {
		row("Default", "none")
	}
	row("Default", v.Default+v.Unset)
	if v.Aliases != nil {
		row("Old name", strings.Join(v.Aliases, ", ")+", which "+v.Name+" overrides")
	}
	row("Option", v.Option)
	row("Note", v.Note)
	for _, c := range v.catalogue.Conflicts {
		if c.Only == nil && slices.ContainsFunc(c.tests, func(t test) bool { return t.variable == v || t.other == v }) {
			row("Beware", strings.Join(c.When, " with ")+": "+c.Text)
		}
	}
	row("Source", v.catalogue.Source)
	_ = table.Flush() // a strings.Builder does not fail
	return text.String()
}

// Modes lists the exact spellings that HCCL_OP_EXPANSION_MODE takes on any product.
func Modes() []string {
	c, err := Load("hccl")
	if err != nil {
		return nil
	}
	return slices.Clone(c.find("HCCL_OP_EXPANSION_MODE").Values.names)
}
