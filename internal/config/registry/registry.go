// Package registry lists the backends in this program.
package registry

import (
	"cmp"
	"slices"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Tags lists the build tags of the vendor backends, in order of preference.
func Tags() (tags []string) {
	for _, v := range matrix.Vendors() {
		tags = append(tags, v.Backend)
	}
	return tags
}

var (
	mu       sync.Mutex
	backends = map[string]hal.Backend{}
)

// Add makes b available under its name, in place of any backend of that name.
func Add(b hal.Backend) {
	mu.Lock()
	defer mu.Unlock()
	backends[b.Name()] = b
}

// Lookup returns the backend of that name, or nil.
func Lookup(name string) hal.Backend {
	mu.Lock()
	defer mu.Unlock()
	return backends[name]
}

// All returns the backends: those of Tags in that order, then the others by name.
func All() []hal.Backend {
	mu.Lock()
	defer mu.Unlock()
	var all []hal.Backend
	for _, b := range backends {
		all = append(all, b)
	}
	slices.SortFunc(all, func(a, b hal.Backend) int {
		return cmp.Or(cmp.Compare(preference(a), preference(b)), cmp.Compare(a.Name(), b.Name()))
	})
	return all
}

func preference(b hal.Backend) int {
	if i := slices.Index(Tags(), b.Name()); i >= 0 {
		return i
	}
	return len(Tags())
}
