package envcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ccl/ccl/configs"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/data"
)

// Preset is the settings that a vendor advises for one scenario.
type Preset struct {
	Name     string    `yaml:"name"`
	About    string    `yaml:"about"`
	Caveat   string    `yaml:"caveat"`
	Settings []Setting `yaml:"settings"`
}

// Setting is one variable of a Preset. It has a Value, or else asks for the site's own.
type Setting struct {
	Name   string `yaml:"name"`
	Value  string `yaml:"value"`
	Ask    string `yaml:"ask"`
	Caveat string `yaml:"caveat"`
}

// Presets lists the presets.
func Presets() ([]Preset, error) {
	presets, err := data.Read[[]Preset](configs.FS, "presets.yaml")
	if err != nil {
		return nil, err
	}
	return *presets, nil
}

// FindPreset looks a preset up by its name, in any letter case.
func FindPreset(name string) (Preset, error) {
	presets, err := Presets()
	if err != nil {
		return Preset{}, err
	}
	var names []string
	for _, p := range presets {
		if data.SameName(p.Name, name) {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return Preset{}, fmt.Errorf("%w: unknown preset %s; use one of %s", hal.ErrInvalid, quote(name), strings.Join(names, ", "))
}

// Script returns the preset as POSIX shell, with the given values in place of its own, and the settings that still
// need a value; those appear as comments. A value that is not valid, or not the preset's to set, is hal.ErrInvalid.
func (p Preset) Script(given map[string]string) (script string, missing []Setting, err error) {
	x, err := newIndex(Libraries()...)
	if err != nil {
		return "", nil, err
	}
	var names []string
	for _, s := range p.Settings {
		names = append(names, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return "", nil, fmt.Errorf("%w: %s does not set %s; it sets %s", hal.ErrInvalid, p.Name, quote(name), strings.Join(names, ", "))
		}
		if r := x.variables[name].check(given[name]); r != nil && r.severity == Error {
			return "", nil, fmt.Errorf("%w: %s: %s", hal.ErrInvalid, name, r.text)
		}
	}

	var text strings.Builder
	fmt.Fprintf(&text, "# %s: %s\n# %s\n\n", p.Name, p.About, p.Caveat)
	for _, s := range p.Settings {
		if given[s.Name] != "" {
			s.Value = given[s.Name]
		}
		if s.Caveat != "" {
			fmt.Fprintf(&text, "# %s\n", s.Caveat)
		}
		if s.Value == "" {
			fmt.Fprintf(&text, "# Your site must supply %s.\n# export %s=\n", s.Ask, s.Name)
			missing = append(missing, s)
		} else {
			fmt.Fprintf(&text, "export %s=%s\n", s.Name, shellQuote(s.Value))
		}
	}
	return text.String(), missing, nil
}

func shellQuote(s string) string {
	if madeOf(s, nameCharacters+",/:") {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
