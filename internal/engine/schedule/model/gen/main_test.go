package main

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

var full = flag.Bool("full", false, "compare the whole table, not only its first rows")

func TestTableIsCurrent(t *testing.T) {
	page, err := os.ReadFile("../../../../../docs/algorithms.md")
	require.NoError(t, err)
	want := begin + table(rankCounts[:2])
	if *full {
		want = begin + table(rankCounts) + end
	}
	require.Contains(t, string(page), want, "run go generate ./internal/engine/schedule/model")
}
