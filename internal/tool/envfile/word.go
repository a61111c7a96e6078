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
	var b strings.Builder
	for i, part := range word.Parts {
		switch p := part.(type) {
		case *syntax.Lit:
			if i == 0 && strings.HasPrefix(p.Value, "~") {
				return "", false
			}
			if !assigned {
				if at := max(strings.Index(p.Value, "{"), strings.Index(p.Value, "~")); at >= 0 {
					return b.String() + p.Value[:at], false
				}
			}
			unescape(&b, p.Value, func(byte) bool { return true })
		case *syntax.SglQuoted:
			value := p.Value
			if p.Dollar {
				var err error
				if value, _, err = expand.Format(nil, value, nil); err != nil {
					return b.String(), false
				}
			}
			b.WriteString(value)
		case *syntax.DblQuoted:
			for _, inner := range p.Parts {
				lit, ok := inner.(*syntax.Lit)
				if !ok {
					return b.String(), false
				}
				unescape(&b, lit.Value, func(c byte) bool { return strings.IndexByte("\"\\$`", c) >= 0 })
			}
		default:
			return b.String(), false
		}
	}
	return b.String(), true
}

// unescape writes s without the backslashes that stand before an escapable character.
func unescape(b *strings.Builder, s string, escapable func(byte) bool) {
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) && escapable(s[i+1]) {
			i++
		}
		b.WriteByte(s[i])
	}
}

// unquote strips one pair of quotes from around s.
func unquote(s string) string {
	if len(s) >= 2 && (s[0] == '"' || s[0] == '\'') && s[len(s)-1] == s[0] {
		return s[1 : len(s)-1]
	}
	return s
}
