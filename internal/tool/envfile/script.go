package envfile

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	otherInterpreter = regexp.MustCompile(`^#!.*[/ ](python|uv|perl|ruby|node|julia|lua|Rscript|make|pwsh|fish)[\d.]*(?:[ \t\n]|$)`)
	directive        = regexp.MustCompile(`(?m)^#(?:SBATCH|PBS|BSUB|\$)[ \t](.*)`)
	commandOption    = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
)

// script checks a shell script or a .env file.
func (r reader) script(text string, format Format) (err error) {
	if m := otherInterpreter.FindStringSubmatch(text); m != nil {
		return fmt.Errorf("line 1: %w shell: it is a program for %s", ErrSyntax, m[1])
	}
	w := newWalker(r, showInvisible(r.checker, text), format)
	for w.start < len(w.text) && err == nil {
		err = w.next()
	}
	if bad, ok := errors.AsType[syntax.ParseError](err); ok {
		return fmt.Errorf("line %d: %w shell: %s", w.line(bad.Pos), ErrSyntax, bad.Text)
	}
	w.unexported()
	for _, m := range directive.FindAllStringSubmatchIndex(w.text, -1) {
		r.mentions(w.lineAt(m[0]), w.text[m[2]:m[3]])
	}
	return err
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

// scriptArgument returns the index of the argument that a command line has a shell run, as in bash -c, or -1.
func scriptArgument(args []string) int {
	shell := false
	for i := 0; i+1 < len(args); i++ {
		if shell && commandOption.MatchString(args[i]) {
			if args[i+1] == "--" && i+2 < len(args) {
				return i + 2
			}
			return i + 1
		}
		option := strings.HasPrefix(args[i], "-") || args[i] == "pipefail"
		shell = shell && option || slices.Contains([]string{"sh", "bash", "dash", "zsh"}, path.Base(args[i]))
	}
	return -1
}
