package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

func TestPagesAreCurrent(t *testing.T) {
	var all string
	for _, page := range pages {
		current, fresh, err := regenerate(page)
		require.NoError(t, err)
		assert.Equal(t, fresh, current, "%s is stale; run go generate ./internal/tool/docgen", page)
		all += current
	}
	tables := []string{"products", "verdicts", "presets"}
	for _, library := range envcheck.Libraries() {
		tables = append(tables, "variables "+library)
	}
	for _, name := range tables {
		assert.Contains(t, all, "<!-- generated: "+name+" -->")
	}
}

func TestOnlyTheTableIsRewritten(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(page, []byte("before\n<!-- generated: products -->\nstale\n<!-- end -->\nafter\n"), 0o600))
	_, fresh, err := regenerate(page)
	require.NoError(t, err)
	assert.NotContains(t, fresh, "stale")
	assert.Regexp(t, "(?s)^before\n.*`atlas-a3`.*\nafter\n$", fresh)
}
