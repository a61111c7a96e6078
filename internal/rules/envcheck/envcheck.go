// Package envcheck finds mistakes in the environment variables of the collective libraries, and of ccl itself.
package envcheck

import (
	"log/slog"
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
	Unchecked Severity = "not checked" // the value is known only when the script runs
)

// Finding is one remark on one variable.
type Finding struct {
	Severity Severity `json:"severity"`
	Line     int      `json:"line,omitempty"` // 0 outside a file
	Name     string   `json:"name"`
	Text     string   `json:"text"`
}

// String gives the finding without its line, as "error: NAME: text".
func (f Finding) String() string { return string(f.Severity) + ": " + f.Name + ": " + f.Text }

// Environ checks an environment in the form of os.Environ.
func Environ(environ []string) []Finding { return checkEnviron(environ, "", Libraries()...) }

func checkEnviron(environ []string, product string, libraries ...string) []Finding {
	c, err := newChecker(product, libraries...)
	if err != nil {
		return []Finding{{Severity: Error, Name: "configs", Text: err.Error()}}
	}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		c.Set(0, name, value)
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
			logger.Warn("ccl: check the environment", "variable", f.Name, "severity", string(f.Severity), "finding", f.Text)
		}
	}
}
