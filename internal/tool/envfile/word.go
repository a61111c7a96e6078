package envfile

import (
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// literal returns a word without its quotes, up to its first expansion, and whether that is all of it.
// In an assignment's value, braces expand to nothing else and so are text.
func literal(word *syntax.Word, assigned bool) (text string, whole bool) {
	if word == nil {
		return "", true
	}
	parts, whole := constantPrefix(word.Parts, func(i int, lit string) int {
		switch {
		case i == 0 && strings.HasPrefix(lit, "~"):
			return 0
		case assigned:
			return -1
		}
		return strings.IndexAny(lit, "{~")
	})
	text, err := expand.Literal(nil, &syntax.Word{Parts: parts})
	return text, whole && err == nil
}

// constantPrefix returns what comes before the first expansion. expandsAt finds one in unquoted text, or gives -1.
func constantPrefix(parts []syntax.WordPart, expandsAt func(i int, lit string) int) (prefix []syntax.WordPart, whole bool) {
	for i, part := range parts {
		switch p := part.(type) {
		case *syntax.SglQuoted:
		case *syntax.Lit:
			if at := expandsAt(i, p.Value); at >= 0 {
				return append(parts[:i:i], &syntax.Lit{Value: p.Value[:at]}), false
			}
		case *syntax.DblQuoted:
			if inner, whole := constantPrefix(p.Parts, func(int, string) int { return -1 }); !whole {
				return append(parts[:i:i], &syntax.DblQuoted{Parts: inner}), false
			}
		default:
			return parts[:i], false
		}
	}
	return parts, true
}

// intended returns the value that the rest of a line was meant to give, and whether it is free of expansions.
func (w *walker) intended(rest string) (value string, known bool) {
	if rest = strings.TrimSpace(rest); strings.IndexAny(rest, `"'`) != 0 {
		return rest, !strings.ContainsAny(rest, "$`")
	}
	for word, err := range w.parser.WordsSeq(strings.NewReader(rest)) {
		if err == nil {
			return literal(word, true)
		}
	}
	return "", false
}
