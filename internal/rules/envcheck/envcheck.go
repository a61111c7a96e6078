// Package envcheck finds mistakes in the environment variables of the collective libraries, and of ccl itself.
package envcheck

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ccl/ccl/internal/rules/matrix"
)

// Severity says how much a Finding matters.
type Severity string

// The severities.
const (
	Error     Severity = "error"       // the library would reject or misread the value
	Warning   Severity = "warning"     // the setting probably does not do what was meant
	Unchecked Severity = "not checked" // the value is not in the file, or in a form that is not read
)

// Finding is one remark on one variable.
type Finding struct {
	Severity Severity `json:"severity"`
	File     string   `json:"file,omitempty"` // a library's own file, such as /etc/nccl.conf, if the finding is there
	Line     int      `json:"line,omitempty"` // 0 outside a file
	Name     string   `json:"name"`           // empty for a remark on the file itself
	Text     string   `json:"text"`
}

// String gives the finding without its line, as "error: NAME: text".
func (f Finding) String() string {
	if f.Name == "" {
		return string(f.Severity) + ": " + f.Text
	}
	return string(f.Severity) + ": " + f.Name + ": " + f.Text
}

// Environ checks an environment in the form of os.Environ, and the files such as /etc/nccl.conf with which libraries add to it.
func Environ(environ []string) []Finding { return checkEnviron(environ, "", Libraries()...) }

func checkEnviron(environ []string, product string, libraries ...string) []Finding {
	c, err := newChecker(product, libraries...)
	if err != nil {
		return []Finding{{Severity: Error, Name: "configs", Text: err.Error()}}
	}
	given := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		given[name] = value
		c.Set(0, name, value)
	}
	for _, catalogue := range c.index.catalogues[:len(libraries)] { // a library does not read the files of one that it inherits
		if catalogue.Conf != nil {
			c.Command(func() { c.confFiles(catalogue.Conf, maps.Clone(given)) })
		}
	}
	return c.Findings()
}

var logged sync.Map // of Finding

// Log logs the findings about the variables of one backend's library, or else of the product's, each once per process.
func Log(logger *slog.Logger, backend, product string, environ []string) {
	library := backend
	p, err := matrix.FindProduct(product)
	if err == nil && !slices.Contains(Libraries(), library) {
		library = p.Library
	}
	if !slices.Contains(Libraries(), library) {
		return
	}
	for _, f := range checkEnviron(environ, p.Name, library) {
		if _, again := logged.LoadOrStore(f, true); !again {
			at := logger
			if f.File != "" {
				at = logger.With("file", f.File, "line", f.Line)
			}
			at.Warn("ccl: check the environment", "variable", f.Name, "severity", string(f.Severity), "finding", f.Text)
		}
	}
}
