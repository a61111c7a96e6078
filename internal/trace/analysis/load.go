// Package analysis merges the ranks' trace files and says what went wrong.
package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ccl/ccl/internal/trace"
)

// Communicator is the files of one communicator, by ascending rank. Some ranks may have none.
type Communicator []*trace.File

// Load reads the given files, and the .json files of the given folders. A file that cannot be read is left out
// and reported in skipped, since the others may still tell the story. Of two files of one rank, the later counts.
func Load(paths []string) (communicators []Communicator, skipped []error) {
	type key struct {
		comm string
		size int
	}
	found := map[key]map[int]*trace.File{}
	for _, path := range expand(paths, &skipped) {
		f, err := read(path)
		if err != nil {
			skipped = append(skipped, err)
			continue
		}
		k := key{f.Comm, f.Size}
		if found[k] == nil {
			found[k] = map[int]*trace.File{}
		}
		if other := found[k][f.Rank]; other == nil || other.Written < f.Written {
			found[k][f.Rank] = f
		}
	}
	for _, ranks := range found {
		communicators = append(communicators, slices.SortedFunc(maps.Values(ranks), func(a, b *trace.File) int { return a.Rank - b.Rank }))
	}
	slices.SortFunc(communicators, func(a, b Communicator) int {
		return cmp.Or(cmp.Compare(a.firstWritten(), b.firstWritten()), cmp.Compare(a[0].Comm, b[0].Comm))
	})
	return communicators, skipped
}

func (c Communicator) firstWritten() int64 {
	return slices.MinFunc(c, func(a, b *trace.File) int { return cmp.Compare(a.Written, b.Written) }).Written
}

func expand(paths []string, skipped *[]error) (files []string) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			*skipped = append(*skipped, err)
		}
		for _, entry := range entries {
			if !strings.EqualFold(filepath.Ext(entry.Name()), ".json") || entry.IsDir() {
				continue
			}
			file := filepath.Join(path, entry.Name())
			if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() { // reading a pipe could block for ever
				*skipped = append(*skipped, fmt.Errorf("%s: not a regular file", file))
			} else {
				files = append(files, file)
			}
		}
	}
	return files
}

func read(path string) (*trace.File, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := trace.Read(in)
	if err = errors.Join(err, in.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}
