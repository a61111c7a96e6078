package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/tool/links"
)

func TestLinksPrintsAMatrixAndAPlot(t *testing.T) {
	t.Parallel()
	plot := filepath.Join(t.TempDir(), "a b.svg")
	got := finishProcess(t, cclProcess(t, nil, "links", "--ranks", "3", "--bytes", "64K", "--tolerance", "0", "--plot", plot))
	require.Zero(t, got.status, got.stderr)
	assert.Empty(t, got.stderr)
	assert.Regexp(t, `^links of 3 ranks on 1 host: send of 64 KiB(?s:.*)\n1 \S+:1 +[\d.]+ +\. +[\d.]+\n(?s:.*)\nwithin a host: 6 links(?s:.*)\nOK: `, got.stdout)
	svg, err := os.ReadFile(plot)
	require.NoError(t, err)
	assert.Equal(t, 6, strings.Count(string(svg), "GB/s</title>"))
}

func TestLinksBelowTheMinimumAreAFinding(t *testing.T) {
	t.Parallel()
	for call, env := range map[string][]string{"send": nil, "allgather": strictAIV} {
		got := finishProcess(t, cclProcess(t, env, "links", "--ranks", "3", "--bytes", "1K", "--tolerance", "0", "--min", "1e6", "--alloc", "--json"))
		assert.Equal(t, 1, got.status)
		var report links.Report
		require.NoError(t, json.Unmarshal([]byte(got.stdout), &report), got.stderr)
		assert.Equal(t, []string{call, "alloc"}, []string{report.Call, report.Memory})
		assert.False(t, report.OK)
		assert.Len(t, report.Links, 6)
		require.Len(t, report.Findings, 1)
		assert.Equal(t, "class", report.Findings[0].Kind)
	}
}

func TestLinksRefusesWrongUsage(t *testing.T) {
	for _, flag := range []string{"--bytes=0", "--tolerance=70", "--tolerance=NaN", "--min=-1", "--min=Inf", "--plot=a.png", "--ranks=1"} {
		var stderr strings.Builder
		assert.Equal(t, 2, execute([]string{"links", flag}, nil, io.Discard, &stderr), flag)
		assert.Contains(t, stderr.String(), flag[2:strings.Index(flag, "=")-1])
	}
}
