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

// MaxSize is the size in bytes of the largest file that Check reads.
const MaxSize = 1 << 20

// readText returns a file as valid UTF-8, with plain line ends and no byte order mark.
func readText(r io.Reader) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxSize {
		return "", fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)
	}
	// Names and valid values are ASCII, so a comment in GBK or Latin-1 can be lost without harm.
	text, _, err := transform.String(encoding.BOMOverride(encoding.UTF8.NewDecoder()), string(raw))
	if strings.Contains(text, "\x00") {
		return "", errors.New("not a text file: it has NUL bytes; save it as UTF-8")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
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
