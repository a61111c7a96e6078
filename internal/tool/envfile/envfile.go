// Package envfile checks the variables that a .env file or a shell script sets. It executes nothing.
// It is apart from package envcheck so that the library does not link a shell parser.
package envfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// Check reads a file of at most MaxSize bytes, and returns the findings in order of line.
// An error means that the file could not be read or parsed.
func Check(r io.Reader) ([]envcheck.Finding, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	checker, err := envcheck.NewChecker()
	if err != nil {
		return nil, err
	}
	w := walker{checker: checker, parser: syntax.NewParser(syntax.Variant(syntax.LangBash))}
	text = showInvisible(checker, text)
	if w.dotenv = isDotenv(text); w.dotenv {
		err = w.lines(text)
	} else {
		err = w.script(text)
	}
	if err != nil {
		return nil, err
	}
	return checker.Findings(), nil
}

var dotenvLine = regexp.MustCompile(`^\s*(#.*|[\w.-]+\s*=.*)?$`)

// isDotenv reports whether text has only comments and one-line assignments without export. Such a file may be
// meant for a loader that takes the rest of each line as its value.
func isDotenv(text string) bool {
	for line := range strings.SplitSeq(text, "\n") {
		if strings.HasSuffix(line, `\`) || !dotenvLine.MatchString(line) {
			return false
		}
	}
	return !strings.HasPrefix(text, "#!")
}

// lines parses each line alone, so that another program's PASSWORD=it's(secret neither fails nor hides what follows.
func (w *walker) lines(text string) error {
	for i, line := range strings.Split(text, "\n") {
		if !strings.Contains(line, "=") {
			continue
		}
		w.skipped = i
		err := w.script(line)
		if err == nil {
			continue
		}
		name, value, _ := strings.Cut(line, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if strings.IndexAny(value, `"'`) == 0 { // a quoted value may go on in the next line
			return w.rest(text, i)
		}
		w.checker.Set(i+1, name, value)
	}
	return nil
}

// rest parses text, from its line with that index on, as one script.
func (w *walker) rest(text string, index int) error {
	w.skipped = index
	return w.script(strings.SplitAfterN(text, "\n", index+1)[index])
}

func (w *walker) script(text string) error {
	file, err := w.parser.Parse(strings.NewReader(text), "")
	var bad syntax.ParseError
	if errors.As(err, &bad) {
		return fmt.Errorf("line %d: not valid shell: %s", w.line(bad.Pos), bad.Text)
	}
	if err != nil {
		return err
	}
	w.text = text
	w.walk(file)
	return nil
}
