package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTrace(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../internal/trace/testdata/v1")))
	trace := func(want int, args ...string) string {
		var out bytes.Buffer
		require.Equal(t, want, execute(append([]string{"trace"}, args...), nil, &out, &out), out.String())
		return out.String()
	}
	timeline := filepath.Join(t.TempDir(), "timeline.json")
	assert.Contains(t, trace(1, dir, "--perfetto", timeline), "3 ranks (no file from rank 1)\n  Collective 3")
	assert.FileExists(t, timeline)
	assert.Contains(t, trace(1, dir, "--json"), `"finding": "straggler"`)
	other := `{"format":"ccl-trace","version":1,"comm":"other","size":1}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "other.json"), []byte(other), 0o600))
	var report []struct{ Finding string }
	require.NoError(t, json.Unmarshal([]byte(trace(1, dir, "--json")), &report))
	assert.Equal(t, []struct{ Finding string }{{"none"}, {"straggler"}}, report)
	assert.Contains(t, trace(2, dir, "--perfetto", filepath.Join(dir, "rank0.json")), "would overwrite")
	assert.Contains(t, trace(1, filepath.Join(dir, "absent")), "no trace file")

	t.Setenv("GOCCL_TRACE_DIR", "")
	trace(2)
	t.Setenv("GOCCL_TRACE_DIR", dir)
	assert.Contains(t, trace(1), "Rank 1 left no file")
}
