// Command docgen rewrites the tables in the manual that come from package configs.
// Each stands between the lines "<!-- generated: NAME -->" and "<!-- end -->".
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

//go:generate go run .

// pages are relative to this package's folder, where go generate and go test run.
var pages = []string{"../../../docs/capabilities.md", "../../../docs/environment.md"}

func main() {
	for _, page := range pages {
		_, fresh, err := regenerate(page)
		if err == nil {
			err = os.WriteFile(filepath.FromSlash(page), []byte(fresh), 0o644)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "docgen:", err)
			os.Exit(1)
		}
	}
}

var section = regexp.MustCompile(`(?s)<!-- generated: ([\w ]+) -->\n.*?<!-- end -->`)

// regenerate returns a page as it is, and as it should be.
func regenerate(page string) (current, fresh string, err error) {
	raw, err := os.ReadFile(filepath.FromSlash(page))
	if err != nil {
		return "", "", err
	}
	current = string(raw)
	fresh = section.ReplaceAllStringFunc(current, func(old string) string {
		name := section.FindStringSubmatch(old)[1]
		var text strings.Builder
		err = errors.Join(err, generate(&text, name))
		return fmt.Sprintf("<!-- generated: %s -->\n%s<!-- end -->", name, text.String())
	})
	return current, fresh, err
}

func generate(w *strings.Builder, name string) error {
	if library, ok := strings.CutPrefix(name, "variables "); ok {
		return variables(w, library)
	}
	switch name {
	case "products":
		return products(w)
	case "verdicts":
		return verdicts(w)
	case "presets":
		return presets(w)
	}
	return fmt.Errorf("no table is called %q", name)
}

var markdown = strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;", "$", `\$`)

func row(w *strings.Builder, cells ...string) {
	for _, cell := range cells {
		w.WriteString("| " + markdown.Replace(cell) + " ")
	}
	w.WriteString("|\n")
}

func header(w *strings.Builder, cells ...string) {
	row(w, cells...)
	w.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
}

func code(s string) string {
	if s == "" {
		return ""
	}
	return "`" + s + "`"
}
