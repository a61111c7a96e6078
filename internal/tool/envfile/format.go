package envfile

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Format is a kind of file.
type Format string

// The formats.
const (
	Shell      Format = "shell"
	Dotenv     Format = "dotenv" // as Shell, but an unquoted value runs to the end of its line, as loaders read it
	YAML       Format = "yaml"   // of Kubernetes or Compose
	Dockerfile Format = "dockerfile"
	Conf       Format = "nccl.conf"
)

// Formats lists the names of the formats.
func Formats() []string {
	return []string{string(Shell), string(Dotenv), string(YAML), string(Dockerfile), string(Conf)}
}

// fileNames gives the format of a name in lower case. The first match counts.
var fileNames = []struct {
	pattern *regexp.Regexp
	format  Format
}{
	{regexp.MustCompile(`\.(ya?ml|json)$`), YAML},
	{regexp.MustCompile(`\.(ba)?sh$`), Shell},
	{regexp.MustCompile(`\.env$|^\.env\.`), Dotenv},
	{regexp.MustCompile(`(^|[._-])(docker|container)file($|[._-])`), Dockerfile},
	{regexp.MustCompile(`[nr]ccl.*\.conf($|\.)`), Conf},
	{regexp.MustCompile(`\.ya?ml[._-]\w+$`), YAML},
}

// otherLanguages are the endings of files that a shell's parser would often accept, and misread.
var otherLanguages = strings.Fields(`.bat .c .cc .cfg .conf .cpp .def .fish .go .hcl .ini .ipynb .java .jl .js .lua .md .mk .nix
	.pl .properties .ps1 .py .rb .rs .rst .service .tf .toml .ts .xml`)

// FormatOf returns the format that a file's name implies, or "" if that is one which Check cannot read.
// Job scripts have all kinds of names, so one that implies nothing gives Shell.
func FormatOf(path string) Format {
	name := strings.ToLower(filepath.Base(path))
	for _, n := range fileNames {
		if n.pattern.MatchString(name) {
			return n.format
		}
	}
	if name == "makefile" || slices.Contains(otherLanguages, filepath.Ext(name)) {
		return ""
	}
	return Shell
}
