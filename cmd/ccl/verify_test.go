package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/tool/verify"
)

func TestVerifyPassesBetweenProcesses(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"auto", "tcp"} {
		got := finishProcess(t, cclProcess(t, []string{"GOCCL_TRANSPORT=" + transport}, "verify", "--ranks", "3", "-e", "1M"))
		require.Zero(t, got.status, got.stderr)
		assert.Regexp(t, `^backend fake, ranks 3\n(?s:.*)\nallreduce +\d{2,} +0 +0\n(?s:.*)\nOK, \d{3,} passed, 0 refused\n$`, got.stdout)
		assert.Regexp(t, `\ntimeout +2 +0 +0\nmismatch +2 +0 +0\n\n`, got.stdout)
		assert.Empty(t, got.stderr)
	}
}

func TestVerifyLeavesOutFailures(t *testing.T) {
	t.Parallel()
	for variable, flag := range map[string]string{"GOCCL_CHECK=off": "--failures", "GOCCL_CHECK=on": "--failures=false"} {
		got := finishProcess(t, cclProcess(t, []string{variable}, "verify", "-e", "0", flag))
		require.Zero(t, got.status, got.stderr)
		assert.NotRegexp(t, `timeout|mismatch`, got.stdout)
	}
	got := finishProcess(t, cclProcess(t, nil, "run", "-n", "2", "--", os.Args[0], "verify", "-e", "0", "--full", "--failures=false"))
	require.Zero(t, got.status, got.stderr)
	assert.Regexp(t, `\ninvalid +\d+ +0 +0\n\nOK`, got.stdout, "no row follows, not even abort")
}

func TestVerifyFullRunsProcessesAndGoroutines(t *testing.T) {
	t.Parallel()
	got := finishProcess(t, cclProcess(t, nil, "verify", "--full", "-e", "0"))
	assert.Zero(t, got.status, got.stderr)
	assert.Regexp(t, `\nabort +2 +0 +0\n\nOK(?s:.*)\nPASS\n$`, got.stdout)

	got = finishProcess(t, cclProcess(t, []string{"GOCCL_BACKEND=flaky"}, "verify", "--full", "-e", "0"))
	assert.Equal(t, 1, got.status)
	assert.Regexp(t, `\ntimeout +2 +0 +1\n(?s:.*)\nFAILED(?s:.*)\nFAIL\n$`, got.stdout, "the call after Shrink is wrong too")
	assert.Contains(t, got.stderr, "haltest: ranks=2: ")
}

func verifyJSON(t *testing.T, variable string) (processResult, verifySummary, verify.Row) {
	t.Helper()
	got := finishProcess(t, cclProcess(t, []string{variable}, "verify", "--json", "-e", "0"))
	var summary verifySummary
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &summary), got.stderr)
	require.Equal(t, "allreduce", summary.Checks[0].Name)
	return got, summary, summary.Checks[0]
}

func TestVerifyCountsRefusals(t *testing.T) {
	t.Parallel()
	got, summary, allReduce := verifyJSON(t, "GOCCL_PRODUCT=atlas-a2")
	assert.Zero(t, got.status)
	assert.True(t, summary.OK)
	assert.Positive(t, allReduce.Refused)
	assert.Positive(t, allReduce.Passed)
}

func TestVerifyAddsUpAllRanksWhereTheProductCannotGatherInts(t *testing.T) {
	t.Parallel()
	got := finishProcess(t, cclProcess(t, strictAIV, "verify", "-e", "0"))
	assert.Zero(t, got.status)
	assert.Empty(t, got.stderr)
}

var strictAIV = []string{"GOCCL_PRODUCT=atlas-a2", "HCCL_OP_EXPANSION_MODE=AIV", "GOCCL_POLICY=strict", "GOCCL_WORKLOAD=inference"}

func TestVerifyAndBenchListEachRanksPlace(t *testing.T) {
	t.Parallel()
	name, err := os.Hostname()
	require.NoError(t, err)
	places := []verify.RankPlace{{Host: name, Backend: "fake"}, {Rank: 1, Host: name, Device: 1, Backend: "fake"}}
	_, summary, _ := verifyJSON(t, "GOCCL_CHECK=off")
	assert.Equal(t, places, summary.Places)
	assert.Equal(t, places, benchResults(t, nil, 0, "bench", "-e", "8")[0].Places)
	for args, prefix := range map[string]string{"verify -e 0 --failures=false": "", "bench -e 8 -w 0": "# "} {
		assert.Contains(t, finishProcess(t, cclProcess(t, nil, strings.Fields(args)...)).stdout,
			fmt.Sprintf("\n%s  rank 0: fake device 0 on %s\n%[1]s  rank 1: fake device 1 on %[2]s\n", prefix, name))
	}
}

func TestVerifyFailsOnOneWrongBitOnAnotherRank(t *testing.T) {
	t.Parallel()
	got, summary, allReduce := verifyJSON(t, "GOCCL_BACKEND=flaky")
	assert.Equal(t, 1, got.status)
	assert.False(t, summary.OK)
	assert.Positive(t, allReduce.Failed)
	assert.Regexp(t, `rank 1 of 2: allreduce float32 sum .*: 1 wrong; element 0 \(dst\) is `, got.stderr)
}
