package bytesize

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestParse(t *testing.T) {
	const limit = 1 << 40
	for text, want := range map[string]int{
		"0": 0, "8": 8, "8B": 8, "1k": 1024, "128M": 128 << 20, "1.5G": 3 << 29, "2GiB": 2 << 30, "4 KB": 4096, "1T": limit,
	} {
		got, err := Parse(text, limit)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
		again, err := Parse(Format(got), limit)
		require.NoError(t, err)
		assert.Equal(t, want, again)
	}
	for _, text := range []string{"", "-1", "M", "1X", "1e3", "NaN", "1iB", "1025G", "1.5T", strings.Repeat("9", 400)} {
		_, err := Parse(text, limit)
		assert.Error(t, err, text)
	}
}

func TestParseExact(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "4096": 4096, "512B": 512, "4k": 4096, "32M": 32 << 20, "1 GiB": 1 << 30, "2mb": 2 << 20} {
		n, err := ParseExact(text)
		require.NoError(t, err)
		assert.Equal(t, want, n)
	}
	for _, text := range []string{"-1", "1.5M", "M", "1X", "1iB", "9999999999T"} {
		_, err := ParseExact(text)
		assert.ErrorIs(t, err, hal.ErrInvalid, text)
	}
}
