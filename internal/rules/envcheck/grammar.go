package envcheck

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ccl/ccl/internal/rules/matrix"
)

// A grammar is one type of value.
type grammar struct {
	accepts func(v *Variable) string                // describes the values
	check   func(v *Variable, value string) *remark // nil for free text; returns nil for a good value
}

// A remark is what is wrong with a value.
type remark struct {
	severity Severity
	text     string
}

func reject(format string, args ...any) *remark { return &remark{Error, fmt.Sprintf(format, args...)} }
func warn(format string, args ...any) *remark   { return &remark{Warning, fmt.Sprintf(format, args...)} }

// worst returns the first error, or else the first warning, or else nil.
func worst(a, b *remark) *remark {
	if a == nil || b != nil && b.severity == Error && a.severity != Error {
		return b
	}
	return a
}

// quote shows a user's text on one short line, with nothing in it that a terminal would act on.
func quote(s string) string {
	const limit = 80
	if len(s) > limit {
		return strconv.Quote(strings.ToValidUTF8(s[:limit], "")) + "..."
	}
	return strconv.Quote(s)
}

func says(text string) func(*Variable) string { return func(*Variable) string { return text } }

func listValues(v *Variable) string { return strings.Join(v.Values.names, ", ") }

const listPrefixes = "a leading ^ excludes them, and a leading = or ^= makes them exact names"

var grammars = map[string]grammar{
	"text":     {accepts: says("any text")},
	"path":     {says("a path"), checkPath},
	"switch":   {says("0, 1"), checkSwitch},
	"toggle":   {says("on, off"), checkToggle},
	"choice":   {listValues, checkChoice},
	"mode":     {listValues, checkChoice},
	"backend":  {listValues, checkBackend},
	"level":    {func(v *Variable) string { return listValues(v) + ", or a legacy integer" }, checkLevel},
	"integer":  {func(v *Variable) string { return "an integer" + v.bounds() }, checkInteger},
	"unsigned": {says("an unsigned 64-bit integer"), checkUnsigned},
	"seconds":  {func(v *Variable) string { return "a number" + v.bounds() + ", with at most two decimals" }, checkSeconds},
	"duration": {describeDuration, checkDuration},
	"name":     {says("up to 64 letters, digits, dots, dashes and underscores"), checkName},
	"size":     {says("a size of at least 1M and below 2G, such as 64M"), checkSize},
	"product":  {says("a product of ccl caps"), checkProduct},
	"release":  {says("a version such as 2.28.9 or 8.1.RC1"), checkRelease},
	"address":  {says("one IPv4 or IPv6 address"), checkAddress},
	"subnet":   {says("a subnet such as 10.0.0.0/8"), checkSubnet},
	"range":    {says("a range of ports such as 40000-40050, within 1 to 65535"), checkPortRange},
	"endpoint": {says("host:port, with an IPv6 address in square brackets"), checkEndpoint},
	"quota":    {func(v *Variable) string { return listValues(v) + ", or MAX: and a number" }, checkQuota},
	"flags":    {func(v *Variable) string { return "any of " + listValues(v) + " joined by |, or the number of one" }, checkFlags},

	"list":       {describeList, checkList},
	"interfaces": {says("a comma list of name prefixes; " + listPrefixes), checkInterfaces},
	"adapters":   {says("a comma list of name prefixes, each with an optional :port; " + listPrefixes), checkAdapters},
	"devices":    {says("a comma list of node ids (0), UUIDs (GPU-...) or socket ids (S0)"), checkDevices},
	"ports":      {says("auto, or a comma list of ports and ranges (60000-60050) within 1 to 65535"), checkPorts},
	"rings":      {describeRings, checkRings},
	"pairs":      {describePairs, checkPairs},
	"levels":     {describeLevels, checkLevels},
}

// Accepts describes the values that v takes.
func (v *Variable) Accepts() string { return v.grammar.accepts(v) }

// check returns what is wrong with a value, or nil. An empty value stands for the default.
func (v *Variable) check(value string) *remark {
	if value == "" || v.grammar.check == nil {
		return nil
	}
	return v.grammar.check(v, value)
}

// invalid is the remark on a value that does not follow v's grammar.
func (v *Variable) invalid(value string) *remark {
	return reject("%s is not valid; it takes %s", quote(value), v.Accepts())
}

// word checks that text is one of names, minding letter case as far as the library does.
func (v *Variable) word(text string, names []string) *remark {
	i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, text) })
	switch {
	case i < 0:
		return reject("%s is not one of %s", quote(text), strings.Join(names, ", "))
	case names[i] == text || v.Case == "any":
		return nil
	case v.Case == "exact":
		return reject("%s must be spelt %s, as %s minds letter case here", quote(text), names[i], v.catalogue.Title)
	}
	return warn("%s is documented as %s, and %s may mind letter case", quote(text), names[i], v.catalogue.Title)
}

func checkChoice(v *Variable, value string) *remark {
	if v.catalogue.own() {
		value = strings.TrimSpace(value)
	}
	if _, err := strconv.Atoi(v.Values.names[len(v.Values.names)-1]); err == nil {
		return v.number(value, v.Values.names)
	}
	return v.word(value, v.Values.names)
}

func checkSwitch(v *Variable, value string) *remark { return v.number(value, []string{"0", "1"}) }

func checkToggle(v *Variable, value string) *remark {
	if !slices.Contains([]string{"on", "off", "true", "false", "1", "0"}, strings.ToLower(strings.TrimSpace(value))) {
		return v.invalid(value)
	}
	return nil
}

func checkBackend(v *Variable, value string) *remark {
	r := v.word(value, v.Values.names)
	if r != nil {
		r.text += "; ignore this if your program registers it"
	}
	return r
}

func checkLevel(v *Variable, value string) *remark {
	if n, r := v.integer(value); r == nil && n >= 0 {
		return nil
	}
	return v.word(value, v.Values.names)
}

func checkQuota(v *Variable, value string) *remark {
	if most, ok := strings.CutPrefix(strings.ToUpper(value), "MAX:"); ok && madeOf(strings.TrimLeft(most, "0"), decimalDigits) {
		return nil
	}
	if v.word(value, v.Values.names) != nil {
		return v.invalid(value)
	}
	return nil
}

func checkFlags(v *Variable, value string) *remark {
	if len(value) == 1 && int(value[0]-'0') < len(v.Values.names) {
		return nil
	}
	for flag := range strings.SplitSeq(value, "|") {
		if v.word(flag, v.Values.names) != nil {
			return v.invalid(value)
		}
	}
	return nil
}

func checkPath(v *Variable, value string) *remark {
	if strings.HasPrefix(value, "~") {
		return reject("%s does not expand the ~ in %s; write the path out", v.catalogue.Title, quote(value))
	}
	if strings.TrimSpace(value) != value {
		return warn("%s starts or ends with white space", quote(value))
	}
	return nil
}

func describeDuration(v *Variable) string {
	if v.Min != nil {
		return "a duration above zero, such as 90s or 10m, or plain seconds"
	}
	return "a duration such as 90s or 10m, or plain seconds"
}

func checkDuration(v *Variable, value string) *remark {
	text := strings.TrimSpace(value)
	d, err := time.ParseDuration(text)
	nanoseconds := float64(d)
	if seconds, notNumber := strconv.ParseFloat(text, 64); notNumber == nil {
		nanoseconds, err = seconds*1e9, nil
	}
	if err == nil && nanoseconds < 1<<63 && (nanoseconds > 0 || nanoseconds == 0 && v.Min == nil) {
		return nil
	}
	return v.invalid(value)
}

// A test holds these two to what package config accepts, which is in a higher layer.
var (
	namePattern = regexp.MustCompile(`^[\w.-]{1,64}$`)
	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMG])I?)?B?$`)
)

func checkName(v *Variable, value string) *remark {
	if !namePattern.MatchString(value) {
		return v.invalid(value)
	}
	return nil
}

func checkSize(v *Variable, value string) *remark {
	if m := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(value))); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64) // infinite if it is too large
		if n *= map[string]float64{"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}[m[2]]; n >= 1<<20 && n < 1<<31 {
			return nil
		}
	}
	return v.invalid(value)
}

func checkProduct(_ *Variable, value string) *remark {
	if _, err := matrix.FindProduct(value); err != nil {
		return reject("%s is not one of %s", quote(value), strings.Join(matrix.Names(matrix.Products()), ", "))
	}
	return nil
}

func checkRelease(v *Variable, value string) *remark {
	for _, p := range matrix.Products() {
		if _, err := matrix.Resolve(matrix.Target{Product: p.Name, Release: value}); err == nil {
			return nil
		}
	}
	return v.invalid(value)
}
