// Package data reads the YAML files of package configs, and compares the names in them.
package data

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Read decodes one file. An unknown or repeated key, or a second document, is an error.
func Read[T any](fsys fs.FS, path string) (*T, error) {
	text, err := fs.ReadFile(fsys, path)
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	v := new(T)
	if err := decoder.Decode(v); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: more than one document", path)
	}
	return v, nil
}

// Lazy returns a function that calls load once for each name, on first use, from any goroutine.
func Lazy[T any](load func(name string) (T, error)) func(name string) (T, error) {
	var mu sync.Mutex
	loaders := map[string]func() (T, error){}
	return func(name string) (T, error) {
		mu.Lock()
		loader := loaders[name]
		if loader == nil {
			loader = sync.OnceValues(func() (T, error) { return load(name) })
			loaders[name] = loader
		}
		mu.Unlock()
		return loader()
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// SameName reports whether two names differ only in letter case and separators.
func SameName(a, b string) bool {
	return strings.EqualFold(a, b) || strings.EqualFold(separators.Replace(a), separators.Replace(b))
}
