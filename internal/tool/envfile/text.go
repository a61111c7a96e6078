package envfile

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// readText returns a file's bytes, and the same as valid UTF-8 with plain line ends and no byte order mark.
func readText(r io.Reader) (raw, text string, err error) {
	data, err := io.ReadAll(io.LimitReader(r, envcheck.MaxFileSize+1))
	if err != nil {
		return "", "", err
	}
	if len(data) > envcheck.MaxFileSize {
		return "", "", fmt.Errorf("larger than the limit of %d MiB", envcheck.MaxFileSize>>20)
	}
	// Names and valid values are ASCII, so a comment in GBK or Latin-1 can be lost without harm.
	text, _, err = transform.String(encoding.BOMOverride(encoding.UTF8.NewDecoder()), string(data))
	if strings.Contains(text, "\x00") {
		return "", "", errors.New("not a text file: it has NUL bytes; save it as UTF-8")
	}
	return string(data), strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}

// checkBytes reports what readText forgives, and the program that the file is meant for does not.
func checkBytes(checker *envcheck.Checker, raw string, format Format) {
	script := format == Shell || format == Dotenv && strings.HasPrefix(raw, "#!")
	report := func(severity envcheck.Severity, line int, text string) {
		checker.Report(envcheck.Finding{Severity: severity, Line: line, Text: text})
	}
	switch {
	case (script || format == Dockerfile) && strings.Contains(raw, "\x00"):
		report(envcheck.Warning, 1, "the file is UTF-16, which neither a shell nor Docker reads; save it as UTF-8")
	case script && strings.HasPrefix(raw, "\ufeff"):
		report(envcheck.Warning, 1, "a shell takes the byte order mark for part of this line; save the file as UTF-8 without one")
	}
	if before, _, found := strings.Cut(raw, "\r"); found && script {
		report(envcheck.Error, 1+strings.Count(before, "\n"), "this is the first line that ends in CRLF or CR, and a shell keeps the "+
			"carriage return in its last word; save the file with LF line ends, or run dos2unix on it")
	}
}

func invisible(r rune) bool { return r > unicode.MaxASCII && unicode.In(r, unicode.Zs, unicode.Cf) }

// showInvisible reports the no-break and zero-width spaces, as pasted from a web page, that keep a line from setting
// a catalogued variable. It returns text without those, so that the values are checked too.
func showInvisible(checker *envcheck.Checker, text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		head, value, assigns := strings.Cut(line, "=")
		at := strings.IndexFunc(head, invisible)
		if !assigns || at < 0 {
			continue
		}
		words := strings.FieldsFunc(head, func(r rune) bool { return unicode.IsSpace(r) || invisible(r) })
		if n := len(words); (n == 1 || n == 2 && words[0] == "export") && checker.Knows(words[n-1]) {
			checker.Report(envcheck.Finding{
				Severity: envcheck.Error, Line: i + 1, Name: words[n-1],
				Text: fmt.Sprintf("the invisible character %U keeps this line from setting it; type the line again", []rune(head[at:])[0]),
			})
			lines[i] = strings.Join(words, " ") + "=" + value
		}
	}
	return strings.Join(lines, "\n")
}
