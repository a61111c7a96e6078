package envfile

import (
	"regexp"
	"strings"
)

// looseForm matches a comment, a blank line, or an assignment whose value has no opening quote and does not go on in
// the next line. Its groups are the name, the equals sign with its spaces, and the value.
var looseForm = regexp.MustCompile(`^[ \t]*(?:#.*|([\w.-]+)([ \t]*=[ \t]*)([^\s"'#\\](?:.*[^\\\n])?))?(?:\n|$)`)

// lineEnd matches what may follow the last statement of a line.
var lineEnd = regexp.MustCompile(`^[ \t]*(?:[#\n]|$)`)

// laterAssignment finds a second assignment in what would be the first one's value.
var laterAssignment = regexp.MustCompile(`[\s;](\w+)=`)

// looseLine checks the line at w.start as the loader of a .env file reads it, and moves past it. So another program's
// PASSWORD=it's(secret neither fails nor hides what follows. It returns false for a line that is to be read as shell.
func (w *walker) looseLine() bool {
	m := looseForm.FindStringSubmatch(w.text[w.start:])
	if m == nil {
		return false
	}
	name, equals, rest, line := m[1], m[2], withoutComment(m[3]), w.lineAt(w.start)
	if w.checker.Knows(name) && strings.ContainsAny(rest, `\"'`) { // no valid value has these, so they are a shell's quoting
		return false
	}
	for _, later := range laterAssignment.FindAllStringSubmatch(rest, -1) {
		if w.checker.Knows(later[1]) {
			return false
		}
	}
	w.start += len(m[0])
	if name == "" {
		return true
	}
	value, known := w.intended(rest)
	switch {
	case !w.checker.Knows(name):
		w.mentions(line, rest)
	case equals != "=":
		w.misread(line, name, notAnAssignment(name))
	case known && strings.ContainsAny(value, " \t;|"):
		w.misread(line, name, endsEarly)
	}
	w.set(line, name, value, known && !strings.HasPrefix(value, "~"))
	return true
}
