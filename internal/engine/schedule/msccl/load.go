package msccl

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ccl/ccl/internal/engine/schedule"
)

// maxFiles is the most files in a list, as in RCCL.
const maxFiles = 1024

// File is a file that has been proved.
type File struct {
	*schedule.File
	Dialect             Dialect
	InPlace, OutOfPlace bool // what it declares, and so what has been proved. Its plans suit both

	digest [sha256.Size]byte // of its meaning, so without its name, comments and spacing
}

// Read proves a file in each placement that it declares.
func Read(r io.Reader) (*File, error) {
	p, err := parse(r)
	if err != nil {
		return nil, err
	}
	order, err := p.order()
	if err != nil {
		return nil, err
	}
	file := &File{Dialect: p.dialect, InPlace: p.inPlace, OutOfPlace: p.outOfPlace}
	for _, inPlace := range []bool{true, false} {
		if inPlace && !p.inPlace || !inPlace && !p.outOfPlace {
			continue
		}
		proved, err := p.prove(order, inPlace)
		if err != nil && p.inPlace && p.outOfPlace {
			err = fmt.Errorf("%s: %w", map[bool]string{true: "in place", false: "out of place"}[inPlace], err)
		}
		if err != nil {
			return nil, err
		}
		file.File = cmp.Or(file.File, proved)
		file.Disorder = cmp.Or(file.Disorder, proved.Disorder)
	}
	p.name = ""
	file.digest = sha256.Sum256(p.encode())
	return file, nil
}

func (p *program) prove(order []*step, inPlace bool) (*schedule.File, error) {
	if err := p.races(order, inPlace); err != nil {
		return nil, err
	}
	f, err := p.follow(order, inPlace)
	if err != nil {
		return nil, err
	}
	return f.prove()
}

// Open is Read for the file at path. An error names it.
func Open(path string) (*File, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	file, err := Read(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	file.Path = path
	return file, nil
}

// Expand returns path, or, if that is a folder, its files that end in .xml and are not hidden, in the order of their names.
func Expand(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		if name := e.Name(); !e.IsDir() && name[0] != '.' && strings.EqualFold(filepath.Ext(name), ".xml") {
			paths = append(paths, filepath.Join(path, name))
		}
	}
	if paths == nil {
		return nil, fmt.Errorf("the folder %s has no file that ends in .xml", path)
	}
	return paths, nil
}

// Load proves every file in a list of files and folders, which is written like PATH. Two lists have the same summary only
// if their files mean the same and are in the same order.
func Load(list string) (files []*schedule.File, summary string, err error) {
	var paths []string
	for _, entry := range filepath.SplitList(list) {
		if entry == "" {
			continue
		}
		found, err := Expand(entry)
		if err != nil {
			return nil, "", err
		}
		if paths = append(paths, found...); len(paths) > maxFiles {
			return nil, "", fmt.Errorf("%w: there are more than %d files", ErrLimit, maxFiles)
		}
	}
	if paths == nil {
		return nil, "", nil
	}
	digest := sha256.New()
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // a pipe would block, and serve one rank
			return nil, "", fmt.Errorf("%s is not a regular file", path)
		}
		file, err := Open(path)
		if err != nil {
			return nil, "", err
		}
		files = append(files, file.File)
		digest.Write(file.digest[:])
	}
	return files, fmt.Sprintf("%d file(s) with the digest %.12x", len(files), digest.Sum(nil)), nil
}
