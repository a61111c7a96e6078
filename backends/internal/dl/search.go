//go:build cgo && linux

package dl

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
)

// Spec says how to find one library.
type Spec struct {
	What  string   // its name in errors, such as "NCCL" or "the CUDA driver"
	Path  string   // the user's choice of file or folder (GOCCL_LIBRARY); if set, nothing else is tried
	Names []string // its file names, best first
	// Dirs are the folders to try after the loader's own path. They may hold $VARIABLES and glob patterns;
	// one that names an unset variable is left out.
	Dirs []string
	// Symbols identify it: a file that lacks one is another vendor's library of the same name, and is passed over.
	Symbols []string
	Foreign []string // symbols that give away another vendor's library which has all of Symbols
	Advice  string   // what to do if it is not found
}

// Open loads the first file that has spec.Symbols. It tries the names on the loader's path, which also finds a
// library that the process already has, then each folder of LD_LIBRARY_PATH and spec.Dirs.
// The error wraps hal.ErrUnavailable and says where it looked and why each file that it found would not do.
func Open(spec Spec) (*Library, error) {
	files, where := spec.Candidates()
	var rejected []string
	for _, file := range files {
		library, err := load(file)
		if err == nil {
			if err = spec.identify(library); err == nil {
				return library, nil
			}
		}
		absent := strings.HasPrefix(err.Error(), file+": cannot open shared object file: No such file")
		if !absent && !slices.Contains(rejected, err.Error()) {
			rejected = append(rejected, err.Error())
		}
	}
	if len(rejected) == 0 {
		rejected = []string{"no such file"}
	}
	return nil, fmt.Errorf("%w: cannot load %s: looked for %s: %s; %s",
		hal.ErrUnavailable, spec.What, where, strings.Join(rejected, "; "), spec.Advice)
}

func (spec Spec) identify(l *Library) error {
	if missing := l.missing(spec.Symbols); missing != "" {
		return fmt.Errorf("%s is not %s: it lacks %s", l.Path, spec.What, missing)
	}
	for _, name := range spec.Foreign {
		if l.Symbol(name) != nil {
			return fmt.Errorf("%s is not %s: it comes with %s", l.Path, spec.What, name)
		}
	}
	return nil
}

// Candidates lists the files to try, and describes the search.
func (spec Spec) Candidates() (files []string, where string) {
	names := strings.Join(spec.Names, " or ")
	if spec.Path != "" {
		if info, err := os.Stat(spec.Path); err == nil && info.IsDir() {
			return spec.within(spec.Path), fmt.Sprintf("%s in %s (GOCCL_LIBRARY)", names, spec.Path)
		}
		return []string{spec.Path}, spec.Path + " (GOCCL_LIBRARY)"
	}
	files = slices.Clone(spec.Names)
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		if filepath.IsAbs(dir) {
			files = append(files, spec.within(dir)...)
		}
	}
	places := []string{"on the loader's path (LD_LIBRARY_PATH, ldconfig)"}
	for _, dir := range spec.Dirs {
		pattern, ok := expand(dir, globEscaper.Replace)
		if !ok {
			continue
		}
		shown, _ := expand(dir, func(value string) string { return value })
		places = append(places, shown)
		matches, _ := filepath.Glob(pattern)
		for _, match := range slices.Backward(matches) { // of numbered folders, the later first
			files = append(files, spec.within(match)...)
		}
	}
	return files, names + " " + strings.Join(places, ", in ")
}

func (spec Spec) within(dir string) []string {
	var files []string
	for _, name := range spec.Names {
		files = append(files, strings.TrimSuffix(dir, "/")+"/"+name) // Join would drop a leading "./"
	}
	return files
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// expand replaces the variables in dir by their quoted values, and reports whether all were set.
func expand(dir string, quote func(string) string) (string, bool) {
	ok := true
	dir = os.Expand(dir, func(name string) string {
		value := os.Getenv(name)
		ok = ok && value != ""
		return quote(value)
	})
	return dir, ok
}
