// Package envfile checks the variables that a script, a .env file, a container's description or an nccl.conf sets.
// It executes nothing. It is apart from package envcheck so that the library does not link the parsers.
package envfile

import (
	"errors"
	"io"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// ErrSyntax is wrapped by the error for a file that cannot be parsed.
var ErrSyntax = errors.New("not valid")

// Check reads a file of at most envcheck.MaxFileSize bytes, and returns the findings in order of line.
// An error means that the file could not be read or parsed.
func Check(in io.Reader, format Format) ([]envcheck.Finding, error) {
	raw, text, err := readText(in)
	if err != nil {
		return nil, err
	}
	checker, err := envcheck.NewChecker()
	if err != nil {
		return nil, err
	}
	checkBytes(checker, raw, format)
	if format == Conf {
		text = raw // NCCL decodes nothing
	}
	if err := (reader{checker: checker}).read(text, format); err != nil {
		return nil, err
	}
	return checker.Findings(), nil
}

// A reader feeds a text's assignments to a checker.
type reader struct {
	checker   *envcheck.Checker
	depth     int  // how many texts this one is inside
	templated bool // another program may replace $NAME and {{ }} before the text is read
}

func (r reader) read(text string, format Format) error {
	switch format {
	case YAML:
		return r.yaml(text)
	case Dockerfile:
		return r.dockerfile(text)
	case Conf:
		r.checker.Conf(text)
		return nil
	}
	return r.script(text, format)
}

// inside checks a text within another, such as a container's command. locate gives the outer text's line for each of its own.
// What cannot be parsed is reported as not checked, since it may be a template or in another language.
func (r reader) inside(text string, format Format, locate func(line int, name string) int) {
	const deepest = 4
	r.depth++
	r.checker.Inside(locate, func() {
		r.checker.Part(func() {
			if format == "" || r.depth > deepest || r.read(text, format) != nil {
				r.mentions(1, text)
			}
		})
	})
}
