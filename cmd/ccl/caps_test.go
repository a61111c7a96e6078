package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// answer runs a command in this process.
func answer(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = execute(args, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

func capsRows(t *testing.T, flags string) (rows []map[string]string) {
	t.Helper()
	status, out, errs := answer("", strings.Fields("caps --json "+flags)...)
	require.Zero(t, status, errs)
	require.NoError(t, json.Unmarshal([]byte(out), &rows))
	return rows
}

func TestCapsJSON(t *testing.T) {
	assert.Len(t, capsRows(t, "--product metax"), 4*14*5+10*14+1)
	assert.Len(t, capsRows(t, "--product metax --dtype half --op max"), 4)
	for flags, want := range map[string]string{
		"--product Atlas-A3 --mode aiv --collective AlltoAllVC --dtype bfp16 --scope supernode":              "alltoallvc bfloat16  native",
		"--product atlas-a3 --mode aiv --collective AlltoAllVC --dtype bfp16 --workload training":            "alltoallvc bfloat16  fallback",
		"--product atlas-a3 --release 9.2 --mode aiv --collective allreduce --dtype f32 --op sum --bytes 3M": "allreduce float32 sum fallback",
		"--product ascend-950dt --mode ccu_ms --collective allreduce --dtype f32 --op SUM --in-place":        "allreduce float32 sum fallback",
		"--product atlas-a2 --mode aiv --deterministic --collective allgather --dtype i8 --op sum":           "allgather int8  fallback",
		"--product atlas-300i-duo --ranks 8 --collective alltoall --dtype i8":                                "alltoall int8  composed",
		"--product atlas-300i-duo --mode ai_cpu --graph static --collective allreduce --dtype i8 --op max":   "allreduce int8 max fallback",
		"--product nvidia --collective barrier --dtype f32":                                                  "barrier   composed",
	} {
		rows := capsRows(t, flags)
		require.Len(t, rows, 1, flags)
		row := rows[0]
		assert.Equal(t, want, strings.Join([]string{row["collective"], row["dtype"], row["op"], row["verdict"]}, " "))
		assert.NotEmpty(t, row["reason"])
	}
}

func TestCapsForPeople(t *testing.T) {
	status, out, _ := answer("", "caps", "--product", "atlas-a2", "--mode", "AIV")
	require.Zero(t, status)
	assert.Regexp(t, `i8 +i16 +i32 +i64 +u8 .*\nallreduce +sum,max,min +N +N +N +F +- `, out)

	status, out, _ = answer("", strings.Fields("caps --product atlas-a2 --collective allreduce --dtype fp64 --op sum")...)
	require.Zero(t, status)
	assert.Regexp(t, `(?s)allreduce float64 sum: unsupported.*reduces only.*source:.*instead: float32`, out)
}

func TestCapsUsage(t *testing.T) {
	for flags, want := range map[string]string{
		"":                              "--product is required; use one of nvidia",
		"--product tpu":                 "atlas-a3",
		"--product amd --dtype complex": "bfloat16",
		"--product amd --op xor":        "prod",
		"--product amd --collective x":  "allgatherv",
		"--product amd --ranks 0":       "1 or more",
		"--product amd --bytes lots":    "whole number",
	} {
		status, out, errs := answer("", strings.Fields("caps "+flags)...)
		assert.Equal(t, 2, status, flags)
		assert.Empty(t, out)
		assert.Contains(t, errs, want)
	}
}

func TestCapsCompletesTheProductsModes(t *testing.T) {
	_, out, _ := answer("", "__complete", "caps", "--product", "atlas-a2", "--mode", "")
	assert.Regexp(t, "^HOST\nAIV\n:", out)
}
