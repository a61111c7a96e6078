package msccl

import (
	"encoding/xml"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/ccl/ccl/internal/engine/schedule/check"
)

// element reads the attributes of one tag, and keeps the first error. A number that is wrong reads as the least allowed.
type element struct {
	xml.StartElement
	line int
	err  error
}

func (e *element) fail(kind error, format string, args ...any) {
	if e.err == nil {
		e.err = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
	}
}

func (e *element) failure() error {
	if e.err == nil {
		return nil
	}
	return fmt.Errorf("<%s> (line %d): %w", e.Name.Local, e.line, e.err)
}

func (e *element) lookup(name string) (value string, given bool) {
	for _, a := range e.Attr {
		if a.Name.Local == name {
			if given {
				e.fail(check.ErrMalformed, "%s is given twice", name)
			}
			value, given = strings.TrimSpace(a.Value), true
		}
	}
	return value, given
}

func (e *element) text(name string) string {
	value, given := e.lookup(name)
	if !given {
		e.fail(check.ErrMalformed, "%s is missing", name)
	}
	return value
}

// wide reads a number as C does, and so MSCCL: 0x10 is 16, and 010 is 8.
func (e *element) wide(name string, least, most int64) int64 {
	text := e.text(name)
	n, err := strconv.ParseInt(text, 0, 64)
	switch {
	case err != nil || strings.ContainsAny(text, "_oO") || strings.HasPrefix(strings.ToLower(strings.TrimLeft(text, "+-")), "0b"):
		e.fail(check.ErrMalformed, "%s is %.40q, not a whole number of up to 64 bits", name, text)
	case n < least:
		e.fail(check.ErrMalformed, "%s is %d, but the least is %d", name, n, least)
	case n > most:
		e.fail(check.ErrMalformed, "%s is %d, but the most is %d", name, n, most)
	default:
		return n
	}
	return least
}

func (e *element) number(name string, least, most int) int {
	return int(e.wide(name, int64(least), int64(most)))
}

func (e *element) flag(name string) bool { return e.number(name, 0, 1) == 1 }

// size is number where the most is a limit of ours.
func (e *element) size(name string, least, limit int) int {
	n := e.wide(name, int64(least), math.MaxInt64)
	if n > int64(limit) {
		e.fail(ErrLimit, "%s is %d, but the most is %d", name, n, limit)
		return least
	}
	return int(n)
}

// place reads where count chunks of g are.
func (e *element) place(bufferName, offsetName string, count int, g *gpu) place {
	name := e.text(bufferName)
	b := strings.Index(bufferNames, name)
	if len(name) != 1 || b < 0 {
		e.fail(check.ErrMalformed, "%s is %.40q, not i, o or s", bufferName, name)
		return place{}
	}
	p := place{buffer(b), e.number(offsetName, math.MinInt32, math.MaxInt32)}
	if count > 0 && (p.offset < 0 || p.offset > g.lengths[b]-count) {
		e.fail(ErrBounds, "it uses %v to %v, but the length of that buffer is %d", p, p.plus(count-1), g.lengths[b])
	}
	return p
}
