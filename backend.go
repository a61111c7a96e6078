package ccl

import (
	"github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config/registry"
)

//go:generate go run ./internal/tool/taggen

func init() { Register(fake.New()) }

// Register adds a backend that is kept outside this module, in place of any of the same name.
// [WithBackend] or GOCCL_BACKEND then selects it. A nil backend is ignored.
func Register(b hal.Backend) {
	if b != nil {
		registry.Add(b)
	}
}
