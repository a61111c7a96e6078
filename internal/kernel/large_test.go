//go:build large

package kernel

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

// Doubling in place shows an element that is taken twice as well as one that is missed.
func TestPast2To31Elements(t *testing.T) {
	b := make([]byte, 1<<31+4099)
	b[0] = 1
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
	want := byte(1)
	for _, m := range available() {
		m.reduce(hal.Uint8, hal.Sum, b, [][]byte{b, b}, 2, want == 1)
		want *= 2
		require.Equal(t, len(b), bytes.Count(b, []byte{want}), m.name)
	}
}
