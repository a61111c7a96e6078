package envcheck

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const decimalDigits = "0123456789"

// madeOf reports whether s is not empty and has only these characters.
func madeOf(s, characters string) bool { return s != "" && strings.Trim(s, characters) == "" }

// integer reads a value as v's library does, and remarks if that is not what a person would read.
func (v *Variable) integer(value string) (int64, *remark) {
	text, base := strings.TrimSpace(value), 10
	switch v.catalogue.Integers {
	case "digits":
		if !madeOf(value, decimalDigits) {
			return 0, v.invalid(value)
		}
	case "c": // strtoll with base 0, which stops at the first character that does not fit
		digits := strings.TrimLeft(text, "+-")
		if strings.HasPrefix(strings.ToLower(digits), "0x") && !strings.Contains(digits, "_") {
			base = 0
		} else if len(strings.TrimLeft(digits, "0")) > 0 && digits[0] == '0' && madeOf(digits, decimalDigits) {
			if n, err := strconv.ParseInt(digits, 8, 64); err != nil || n > 7 {
				return 0, reject("%s would be read as octal; drop the leading 0", quote(value))
			}
		}
	}
	n, err := strconv.ParseInt(text, base, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, reject("%s is too large; it takes %s", quote(value), v.Accepts())
	case err != nil:
		if lead := text[:len(text)-len(strings.TrimLeft(text, decimalDigits))]; lead != "" && len(lead) < 20 && v.catalogue.Integers == "c" {
			return 0, reject("%s would be read as %s; it takes %s", quote(value), lead, v.Accepts())
		}
		if v.catalogue.Integers == "c" && text != "" && !strings.ContainsAny(text[:1], decimalDigits+"+-") {
			return 0, reject("%s is not valid, and would be read as 0; it takes %s", quote(value), v.Accepts())
		}
		return 0, v.invalid(value)
	}
	return n, nil
}

// number checks that a value is one of the listed integers.
func (v *Variable) number(value string, listed []string) *remark {
	n, r := v.integer(value)
	if r == nil && !slices.Contains(listed, strconv.FormatInt(n, 10)) {
		return v.invalid(value)
	}
	return r
}

// bounds describes the range of a number, after a space.
func (v *Variable) bounds() string {
	var s string
	switch {
	case v.Min != nil && v.Max != nil:
		s = fmt.Sprintf(" from %d to %d", *v.Min, *v.Max)
	case v.Min != nil:
		s = fmt.Sprintf(" from %d", *v.Min)
	}
	if v.Step != 0 {
		s += fmt.Sprintf(", in multiples of %d", v.Step)
	}
	if v.Clamp != nil {
		s += fmt.Sprintf(", clamped to between %d and %d", v.Clamp[0], v.Clamp[1])
	}
	if v.Values.names != nil && s != "" {
		s += ", or " + listValues(v)
	}
	return s
}

func checkInteger(v *Variable, value string) *remark {
	n, r := v.integer(value)
	switch {
	case r != nil || slices.Contains(v.Values.names, strconv.FormatInt(n, 10)):
		return r
	case v.Clamp != nil && (n < v.Clamp[0] || n > v.Clamp[1]):
		return warn("%s clamps %d to %d", v.catalogue.Title, n, min(max(n, v.Clamp[0]), v.Clamp[1]))
	case v.Min != nil && n < *v.Min || v.Max != nil && n > *v.Max || v.Step != 0 && n%v.Step != 0:
		return v.invalid(value)
	}
	return nil
}

func checkUnsigned(v *Variable, value string) *remark {
	if n, err := strconv.ParseUint(value, 0, 64); err == nil && n >= 1<<63 && !strings.Contains(value, "_") {
		return nil
	}
	n, r := v.integer(value)
	if n < 0 {
		return v.invalid(value)
	}
	return r
}

func checkSeconds(v *Variable, value string) *remark {
	whole, fraction, hasFraction := strings.Cut(value, ".")
	if checkInteger(v, whole) != nil || hasFraction && (len(fraction) > 2 || !madeOf(fraction, decimalDigits)) {
		return v.invalid(value)
	}
	return nil
}
