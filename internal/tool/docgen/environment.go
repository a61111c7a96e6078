package main

import (
	"strings"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

func variables(w *strings.Builder, library string) error {
	catalogue, err := envcheck.Load(library)
	if err != nil {
		return err
	}
	header(w, "Variable", "Meaning", "Values", "Default")
	for _, v := range catalogue.Variables {
		name := code(v.Name)
		for _, other := range append([]string{v.Option}, v.Aliases...) {
			if other != "" {
				name += ", " + code(other)
			}
		}
		values := v.Accepts()
		if meanings := v.Meanings(); meanings != nil {
			var texts []string
			for _, pair := range meanings {
				texts = append(texts, code(pair[0])+": "+pair[1])
			}
			values += " (" + strings.Join(texts, "; ") + ")"
		}
		row(w, name, strings.TrimSpace(v.About+" "+v.Note), values, code(v.Default)+v.Unset)
	}
	return nil
}

func presets(w *strings.Builder) error {
	all, err := envcheck.Presets()
	if err != nil {
		return err
	}
	header(w, "Preset", "For", "Asks for")
	for _, p := range all {
		var asks []string
		for _, s := range p.Settings {
			if s.Ask != "" {
				asks = append(asks, code(s.Name))
			}
		}
		row(w, code(p.Name), p.About, strings.Join(asks, ", "))
	}
	return nil
}
