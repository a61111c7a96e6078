package envcheck

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ccl/ccl/configs"
	"github.com/ccl/ccl/internal/rules/data"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Catalogue is one file of configs/env: the variables of one library. configs/README.md describes the fields.
type Catalogue struct {
	Title     string      `yaml:"title"`
	Source    string      `yaml:"source"`
	Prefixes  []string    `yaml:"prefixes"`
	Inherits  string      `yaml:"inherits"`
	Integers  string      `yaml:"integers"`
	Variables []*Variable `yaml:"variables"`
	Others    []string    `yaml:"others"`
	Conflicts []*conflict `yaml:"conflicts"`

	Conf         *conf               `yaml:"conf"`
	Undocumented map[string][]string `yaml:"undocumented"` // names by type

	all []*Variable // Variables, and then one for each name in Undocumented
}

// Variable is one entry of a Catalogue.
type Variable struct {
	Name    string   `yaml:"name"`
	Aliases []string `yaml:"aliases"`
	Option  string   `yaml:"option"`
	About   string   `yaml:"about"`
	Note    string   `yaml:"note"`
	Default string   `yaml:"default"` // a value
	Unset   string   `yaml:"unset"`   // or else a description

	Type    string              `yaml:"type"`
	Case    string              `yaml:"case"`
	Values  values              `yaml:"values"`
	Min     *int64              `yaml:"min"`
	Max     *int64              `yaml:"max"`
	Step    int64               `yaml:"step"`
	Clamp   *[2]int64           `yaml:"clamp"`
	Members int                 `yaml:"members"`
	Calls   []string            `yaml:"calls"`
	Keys    map[string][]string `yaml:"keys"`
	Ranges  map[string][2]int64 `yaml:"ranges"`

	catalogue *Catalogue
	grammar   grammar
}

// values is a YAML mapping from each value to its meaning, kept in order.
type values struct{ names, meanings []string }

func (v *values) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: values must be a mapping", node.Line)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[1].ShortTag() != "!!str" || slices.Contains(v.names, pair[0].Value) {
			return fmt.Errorf("line %d: value %q is repeated, or its meaning is no string", pair[0].Line, pair[0].Value)
		}
		v.names, v.meanings = append(v.names, pair[0].Value), append(v.meanings, pair[1].Value)
	}
	return nil
}

// Libraries lists the names of the catalogues.
func Libraries() []string {
	paths, _ := fs.Glob(configs.FS, "env/*.yaml") // fails only for a bad pattern
	for i, path := range paths {
		paths[i] = strings.TrimSuffix(strings.TrimPrefix(path, "env/"), ".yaml")
	}
	return paths
}

var loadCatalogue = data.Lazy(func(name string) (*Catalogue, error) { return readCatalogue(configs.FS, name) })

// Load returns the catalogue of one of Libraries. The caller must not change it.
func Load(library string) (*Catalogue, error) { return loadCatalogue(library) }

func readCatalogue(fsys fs.FS, library string) (*Catalogue, error) {
	path := "env/" + library + ".yaml"
	c, err := data.Read[Catalogue](fsys, path)
	if err != nil {
		return nil, err
	}
	var errs []error
	if c.Title == "" || c.Source == "" || !slices.Contains([]string{"c", "digits", "go"}, c.Integers) {
		errs = append(errs, errors.New("title, source and integers (c, digits or go) are required"))
	}
	c.all = slices.Clone(c.Variables)
	for _, kind := range slices.Sorted(maps.Keys(c.Undocumented)) {
		for _, name := range c.Undocumented[kind] {
			c.all = append(c.all, &Variable{Name: name, Type: kind, Unset: "not documented",
				About: c.Title + " reads it, but its manual does not describe it."})
		}
	}
	for _, v := range c.all {
		v.catalogue, v.grammar = c, grammars[v.Type]
		if v.Type == "backend" {
			for _, vendor := range matrix.Vendors() {
				v.Values.names, v.Values.meanings = append(v.Values.names, vendor.Backend), append(v.Values.meanings, "")
			}
		}
		if v.grammar.accepts == nil || v.About == "" || c.find(v.Name) != v || !slices.Contains([]string{"", "any", "exact"}, v.Case) {
			errs = append(errs, fmt.Errorf("%s is repeated, lacks its about, or has an unknown type or case", v.Name))
		}
	}
	for _, conflict := range c.Conflicts {
		errs = append(errs, conflict.prepare(c))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// find returns the variable with this name or alias, or nil.
func (c *Catalogue) find(name string) *Variable {
	for _, v := range c.all {
		if v.Name == name || slices.Contains(v.Aliases, name) {
			return v
		}
	}
	return nil
}

// own reports whether these are ccl's variables, which ignore spaces around a value and are all listed.
func (c *Catalogue) own() bool { return c.Integers == "go" }

// An index is several catalogues.
type index struct {
	catalogues []*Catalogue
	variables  map[string]*Variable // by name and alias
	names      []string             // the keys of variables, in the catalogues' order
	letters    []uint64             // lettersOf each of names
}

// newIndex loads the catalogues of the libraries, and those that they inherit.
func newIndex(libraries ...string) (*index, error) {
	x := &index{variables: map[string]*Variable{}}
	for i := 0; i < len(libraries); i++ {
		c, err := Load(libraries[i])
		if err != nil {
			return nil, err
		}
		if c.Inherits != "" && !slices.Contains(libraries, c.Inherits) {
			libraries = append(slices.Clip(libraries), c.Inherits)
		}
		x.catalogues = append(x.catalogues, c)
		for _, v := range c.all {
			for _, name := range append([]string{v.Name}, v.Aliases...) {
				x.variables[name], x.names, x.letters = v, append(x.names, name), append(x.letters, lettersOf(name))
			}
		}
	}
	return x, nil
}
