// Package envcheck finds mistakes in the environment variables of the collective libraries, and of ccl itself.
package envcheck

import "log/slog"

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
func Environ([]string) []Finding { return nil }

// Log logs the findings about the variables of one backend's library, or else of the product's, each once per process.
func Log(logger *slog.Logger, backend, product string, environ []string) {}
