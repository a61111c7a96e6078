package envfile

import (
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// exportsAll matches the ways to turn on the shell's option allexport.
var exportsAll = regexp.MustCompile(`(?m)allexport|(?:^#!\S+|\bset)[ \t](?:.*[ \t])?-[a-zA-Z]*a`)

// unexported warns of variables that a script assigns before a command, and then neither exports nor uses.
// A text without a #! line is left alone, since whatever reads it may export them.
func (w *walker) unexported() {
	if w.dotenv || !strings.HasPrefix(w.text, "#!") || len(w.standalone) == 0 || exportsAll.MatchString(w.text) {
		return
	}
	uses := map[string]int{}
	for line := range strings.Lines(w.text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			for _, name := range nameForm.FindAllString(line, -1) {
				uses[strings.TrimLeft(name, "${(")]++
			}
		}
	}
	for _, a := range w.standalone {
		uses[a.Name.Value]--
	}
	for _, a := range w.standalone {
		if name, at := a.Name.Value, int(a.Pos().Offset()); uses[name] == 0 && w.checker.Knows(name) && at < w.lastCommand {
			w.checker.Report(envcheck.Finding{Severity: envcheck.Warning, Line: w.lineAt(at), Name: name,
				Text: "it is never exported, so programs see it only if the script's caller has it too; write export before it"})
		}
	}
}

// failedContinuation matches a backslash that has only spaces or a comment after it.
var failedContinuation = regexp.MustCompile(`^\\[ \t]+(?:#.*)?(?:\n|$)`)

// continuation reports a word that was meant to continue the line. The variables before or after it miss the program.
func (w *walker) continuation(word *syntax.Word) {
	if failedContinuation.MatchString(w.text[min(w.offset(word.Pos()), len(w.text)):]) {
		w.misread(w.line(word.Pos()), "", "the command ends on this line, since a space follows the backslash; remove all that follows it")
	}
}
