package envfile

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// nameForm matches what may be a library's variable, with the $ of an expansion if it has one.
var nameForm = regexp.MustCompile(`(?:\$[{(]?)?\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b`)

// namesIn yields what may be variables, each after its line counted from 0. It skips expansions and lines of comment.
func namesIn(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i, line := range strings.Split(text, "\n") {
			if !strings.Contains(line, "_") || strings.HasPrefix(strings.TrimSpace(line), "#") {
				continue
			}
			for _, name := range nameForm.FindAllString(line, -1) {
				if name[0] != '$' && !yield(i, name) {
					return
				}
			}
		}
	}
}

const notRead = "the text around it is not read as an assignment"

// mentions reports the variables in a text that no rule reads, so that a file is never passed for what was not understood.
func (r reader) mentions(firstLine int, text string) {
	for i, name := range namesIn(text) {
		r.checker.Mention(firstLine+i, name, notRead)
	}
}

// unread reports the variables in the parts of a shell's word, but for those that a rule has understood.
func (w *walker) unread(word *syntax.Word, parts []syntax.WordPart) {
	if w.understood[nameIn{word: word}] {
		return
	}
	for _, part := range parts {
		var text string
		switch p := part.(type) {
		case *syntax.Lit:
			text = p.Value
		case *syntax.SglQuoted:
			text = p.Value
		case *syntax.DblQuoted:
			w.unread(word, p.Parts)
		}
		for i, name := range namesIn(text) {
			if !w.understood[nameIn{word, name}] {
				w.checker.Mention(w.line(part.Pos())+i, name, notRead)
			}
		}
	}
}

// excuse marks the arguments of a command that only looks at variables or shows them.
func (w *walker) excuse(s *syntax.Stmt) {
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 {
		return
	}
	switch call.Args[0].Lit() {
	case "echo", "printf": // unless it writes a file, which may be an nccl.conf
		if w.piped[s] || slices.ContainsFunc(s.Redirs, func(r *syntax.Redirect) bool { return r.Op != syntax.DplOut }) {
			return
		}
	case "unset", "printenv", "grep", "egrep", "test", "[":
	default:
		return
	}
	for _, arg := range call.Args {
		w.understood[nameIn{word: arg}] = true
	}
}

// places finds variables in a text whose parser joins lines, and so tells only where a part of it starts.
type places struct {
	text  string
	lines map[string][]int // made on first use
}

// from returns a function that gives the text's line for a name on a line of the part that starts at first.
func (p *places) from(first int) func(line int, name string) int {
	return func(line int, name string) int {
		if p.lines == nil {
			p.lines = map[string][]int{}
			for i, name := range namesIn(p.text) {
				p.lines[name] = append(p.lines[name], i+1)
			}
		}
		line += first - 1
		if i, _ := slices.BinarySearch(p.lines[name], line); i < len(p.lines[name]) {
			return p.lines[name][i]
		}
		return line
	}
}

// within is as from, for a part whose own lines say nothing of the text's.
func (p *places) within(first int) func(line int, name string) int {
	return func(_ int, name string) int { return p.from(first)(1, name) }
}
