package route

import (
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

func title(k hal.Kind) string { return call.Name(k) }

// titles writes a list as "A, B and C".
func titles(kinds []hal.Kind) string {
	var b strings.Builder
	for i, k := range kinds {
		switch {
		case i == 0:
		case i == len(kinds)-1:
			b.WriteString(" and ")
		default:
			b.WriteString(", ")
		}
		b.WriteString(title(k))
	}
	return b.String()
}

func wireName(t hal.DType) string {
	if t.Size() == 1 {
		return "bytes"
	}
	return t.String()
}
