package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func exportToFile(t *testing.T, flags string) (path, text string) {
	status, text, stderr := answer("", append([]string{"schedule", "export"}, strings.Fields(flags)...)...)
	require.Zero(t, status, stderr)
	path = filepath.Join(t.TempDir(), "exported.xml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path, text
}

func TestScheduleCheckReportsOnEveryFile(t *testing.T) {
	good, text := exportToFile(t, "reduce --algo tree --ranks 6 --per-host 2 --root 4 --pipeline 2 --minbytes 1K --maxbytes 1M --out-of-place")
	status, stdout, _ := answer("", "schedule", "check", filepath.Dir(good), "../../internal/engine/schedule/msccl/testdata/disorder.xml")
	assert.Zero(t, status)
	assert.Contains(t, stdout, "proved "+good+": reduce on 6 ranks with root 4, 4 chunks, out of place, 1024 to 1048576 bytes, dialect msccl\n")
	assert.Contains(t, stdout, "ranks fold in different orders")

	bad := filepath.Join(t.TempDir(), "bad.xml")
	require.NoError(t, os.WriteFile(bad, []byte(strings.ReplaceAll(text, `hasdep="1"`, `hasdep="0"`)), 0o666))
	status, stdout, _ = answer("", "schedule", "check", bad, "missing.xml", good)
	assert.Equal(t, 1, status)
	assert.Regexp(t, `^FAILED .*bad.xml: rank 0, thread block \d+, step \d+ .*deadlock.*\nFAILED .*missing.xml.*\nproved `, stdout)
}

func TestScheduleExportRefusals(t *testing.T) {
	for flags, want := range map[string]int{
		"--dialect nccl": 2, "--algo star": 2, "--ranks 0": 2, "--root 1": 2, "reduce --root 8": 2, "allgather --pipeline 2": 2,
		"--minbytes 2K --maxbytes 1K": 2, "nothing": 2,
		"alltoall": 1, "--algo auto": 1, "--algo ordered --ranks 40 --dialect rccl": 1,
	} {
		status, stdout, stderr := answer("", append([]string{"schedule", "export"}, strings.Fields(flags)...)...)
		assert.Equal(t, want, status, "%s: %s", flags, stderr)
		assert.Empty(t, stdout, flags)
	}
}

func TestBenchNamesTheScheduleThatRan(t *testing.T) {
	path, _ := exportToFile(t, "--ranks 2 --minbytes 128 --maxbytes 128")
	env, args := []string{"GOCCL_SCHEDULES=" + path}, strings.Fields("bench --ranks 2 -b 64 -e 256 -n 1 -w 0")
	table := finishProcess(t, cclProcess(t, env, args...))
	require.Zero(t, table.status, table.stderr)
	assert.Regexp(t, `(?s)\n +64 .*\n# schedule: [^\n]*exported.xml\n +128 [^\n]*\n# schedule: built in\n +256 `, table.stdout)
	assert.Contains(t, table.stderr, "it is for at least 128 bytes, and the call has 64")

	json := finishProcess(t, cclProcess(t, env, append(args, "--json")...))
	assert.Equal(t, 2, strings.Count(json.stdout, `"schedule"`), json.stdout)
}
