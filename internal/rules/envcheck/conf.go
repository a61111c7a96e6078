package envcheck

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// MaxFileSize is the size in bytes of the largest file that is checked.
const MaxFileSize = 1 << 20

// A conf says where a library looks for settings that the environment lacks: in the file that Variable names, or else in
// Name with a leading dot in the home folder; and then in Name in /etc.
type conf struct {
	Name     string `yaml:"name"`
	Variable string `yaml:"variable"`
}

var systemFolder = "/etc" // tests change it

// confFiles checks the files that a library would read, and adds what they set to given, which holds the environment.
func (c *Checker) confFiles(files *conf, given map[string]string) {
	if path := given[files.Variable]; path != "" {
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			c.remark(0, files.Variable, warn("%s is no file, so neither it nor the one in the home folder is read", quote(path)))
		}
		c.confFile(path, given)
	} else if home := given["HOME"]; home != "" {
		c.confFile(filepath.Join(home, "."+files.Name), given)
	}
	c.confFile(filepath.Join(systemFolder, files.Name), given)
}

func (c *Checker) confFile(path string, given map[string]string) {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() || path == os.DevNull {
		return
	}
	c.file = path
	defer func() { c.file = "" }()
	if !info.Mode().IsRegular() { // reading a pipe could wait for ever, and would take the library's input
		c.remark(0, "", &remark{Unchecked, "it is no regular file"})
		return
	}
	var text []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	}
	switch {
	case err != nil:
		c.remark(0, "", warn("the library would skip this file: %v", err))
	case len(text) > MaxFileSize:
		c.remark(0, "", reject("larger than the limit of %d MiB", MaxFileSize>>20))
	default:
		c.conf(string(text), given)
	}
}

// Conf checks the bytes of an nccl.conf or rccl.conf.
func (c *Checker) Conf(text string) { c.conf(text, map[string]string{}) }

// conf reads text as NCCL does. That drops a final CR, skips lines that start with # or lack =, splits at the first =,
// and keeps the first value of a name. It knows nothing of quotes, spaces or encodings.
func (c *Checker) conf(text string, given map[string]string) {
	if strings.Contains(text, "\x00") {
		c.remark(1, "", reject("the library cannot read NUL bytes, as in UTF-16; save the file as UTF-8 without a byte order mark"))
		return
	}
	first := map[string]int{}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSuffix(line, "\r")
		if strings.Contains(strings.TrimRight(line, "\r"), "\r") {
			c.remark(i+1, "", reject("lines end in CR alone, so the library reads them as one; save the file with LF line ends"))
			continue
		}
		name, value, assigns := strings.Cut(line, "=")
		_, overridden := given[name]
		switch {
		case confComment.MatchString(line):
		case !assigns || !madeOf(name, nameCharacters):
			c.misshapen(i+1, name, assigns)
		case first[name] != 0 && c.Knows(name):
			c.remark(i+1, name, warn("it has no effect, since the first value counts, which is on line %d", c.locate(first[name], name)))
		case !overridden:
			first[name], given[name] = i+1, value
			c.confValue(i+1, name, value)
		}
	}
}

var (
	// confComment matches a blank line or a comment. An indented one can only set a name that nothing reads.
	confComment     = regexp.MustCompile(`^\x{feff}?\s*(#|;|//|$)`)
	word            = regexp.MustCompile(`\w+`)
	trailingComment = regexp.MustCompile(`\s#.*`)
)

// misshapen remarks on a line that lacks an =, or whose head, the text before it, is more than a name.
func (c *Checker) misshapen(line int, head string, assigns bool) {
	r := reject("the library takes all of %s for the name; write NAME=value with nothing before the name or the =", quote(head))
	if !assigns {
		r = reject("the library skips this line, which has no =")
	} else if strings.HasPrefix(head, "\ufeff") {
		r = reject("the library takes the byte order mark for part of the name; save the file as UTF-8 without one")
	}
	for _, name := range word.FindAllString(head, -1) {
		if c.Knows(name) {
			c.remark(line, name, r)
			return
		}
	}
	c.remark(line, "", warn("%s", r.text))
}

func (c *Checker) confValue(line int, name, value string) {
	const longestValue = 1023
	v, bare := c.index.variables[name], trailingComment.ReplaceAllString(value, "")
	switch {
	case v == nil:
	case v.catalogue.own():
		c.remark(line, name, warn("ccl does not read this file; set it in the environment"))
		return
	case len(value) > longestValue:
		c.remark(line, name, reject("the library keeps only the first %d bytes of the value", longestValue))
		return
	case strings.IndexAny(strings.TrimSpace(value), `"'`) == 0:
		c.remark(line, name, reject("the quotes stay in the value %s; remove them", quote(value)))
		return
	case bare != value:
		r := reject("the comment stays in the value %s; give it a line of its own", quote(value))
		if value = strings.TrimSpace(bare); madeOf(value, decimalDigits) {
			r.severity = Warning // a number ends at the space
		}
		c.remark(line, name, r)
	case strings.Contains(value, "$"):
		c.remark(line, name, reject("nothing expands the $ in %s; write the value out", quote(value)))
		return
	}
	c.Set(line, name, value)
}
