// Package envfile checks the variables that a .env file or a shell script sets. It executes nothing.
// It is apart from package envcheck so that the library does not link a shell parser.
package envfile

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// Format is a kind of file.
type Format string

// The formats.
const (
	Shell  Format = "shell"
	Dotenv Format = "dotenv" // as Shell, but an unquoted value runs to the end of its line, as loaders read it
)

// FormatOf returns the format that a file's name implies: Dotenv for .env, prod.env or .env.local.
func FormatOf(path string) Format {
	if name := strings.ToLower(filepath.Base(path)); strings.HasSuffix(name, ".env") || strings.HasPrefix(name, ".env.") {
		return Dotenv
	}
	return Shell
}

// ErrSyntax is wrapped by the error for a file that cannot be parsed.
var ErrSyntax = errors.New("not valid shell")

// Check reads a file of at most MaxSize bytes, and returns the findings in order of line.
// An error means that the file could not be read or parsed.
func Check(r io.Reader, format Format) ([]envcheck.Finding, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	checker, err := envcheck.NewChecker()
	if err != nil {
		return nil, err
	}
	w := newWalker(checker, showInvisible(checker, text), format)
	for w.start < len(w.text) && err == nil {
		err = w.next()
	}
	if bad, ok := errors.AsType[syntax.ParseError](err); ok {
		return nil, fmt.Errorf("line %d: %w: %s", w.line(bad.Pos), ErrSyntax, bad.Text)
	} else if err != nil {
		return nil, err
	}
	return checker.Findings(), nil
}

// next checks the statements from w.start on. Of a .env file it takes only those of one line, and moves past them.
func (w *walker) next() error {
	if w.dotenv && w.looseLine() {
		return nil
	}
	var statements []*syntax.Stmt
	end := len(w.text)
	for s, err := range w.parser.StmtsSeq(strings.NewReader(w.text[w.start:])) {
		if err != nil {
			return err
		}
		if statements = append(statements, s); w.dotenv && lineEnd.MatchString(w.text[w.offset(s.End()):]) {
			end = w.offset(s.End())
			break
		}
	}
	w.block(statements...)()
	w.start = end
	return nil
}
