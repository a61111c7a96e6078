package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/shell"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

func TestEnvCheckFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "job.sh")
	require.NoError(t, os.WriteFile(file, []byte("#!/bin/sh\nexport MCCL_BUFFSIZE=8M\n"), 0o600))
	t.Setenv("NCCL_DEBUG", "LOUD") // no part of the file
	status, out, _ := answer("", "env", "check", file)
	assert.Equal(t, 1, status)
	assert.Equal(t, file+`:2: error: MCCL_BUFFSIZE: "8M" would be read as 8; it takes an integer from 1, or -2`+"\n", out)

	status, out, _ = answer("MCCL_DEBGU=1\nMCCL_ALGO=$A", "env", "check", "-")
	assert.Zero(t, status)
	assert.Regexp(t, "^stdin:1: warning: MCCL_DEBGU: .*\nstdin:2: not checked: MCCL_ALGO: .*\n$", out)

	status, out, _ = answer("", "env", "check", "--json", "-")
	assert.Zero(t, status)
	assert.JSONEq(t, "[]", out)

	for _, path := range []string{file + ".absent", filepath.Dir(file)} {
		status, _, errs := answer("", "env", "check", path)
		assert.Equal(t, 1, status)
		assert.Contains(t, errs, path)
	}
}

func TestEnvCheckTakesTheFormatFromTheNameOrTheFlag(t *testing.T) {
	const text = "PASSWORD=it's(secret\n"
	file := filepath.Join(t.TempDir(), ".env")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	for _, tc := range []struct {
		args   []string
		status int
	}{{[]string{file}, 0}, {[]string{"--format=shell", file}, 1}, {[]string{"-"}, 1}, {[]string{"--format=dotenv", "-"}, 0}, {[]string{"--format=toml", "-"}, 2}} {
		status, _, errs := answer(text, append([]string{"env", "check"}, tc.args...)...)
		assert.Equal(t, tc.status, status, tc.args)
		assert.Equal(t, tc.status == 1, strings.Contains(errs, "--format dotenv"), errs)
	}
}

func TestEnvCheckEnvironment(t *testing.T) {
	t.Setenv("HCCL_OP_EXPANSION_MODE", "aiv")
	status, out, _ := answer("", "env", "check")
	assert.Equal(t, 1, status)
	assert.Contains(t, out, "error: HCCL_OP_EXPANSION_MODE: ")
}

func TestEnvCheckNamesTheConfFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "site")
	require.NoError(t, os.WriteFile(file, []byte("\nNCCL_BUFFSIZE=8M\n"), 0o600))
	t.Setenv("NCCL_CONF_FILE", file)
	status, out, _ := answer("", "env", "check")
	assert.Equal(t, 1, status)
	assert.Equal(t, 1, strings.Count(out, file+":2: error: NCCL_BUFFSIZE: "), out)
}

func TestEnvCheckRefusesOtherLanguages(t *testing.T) {
	file := filepath.Join(t.TempDir(), "train.service")
	require.NoError(t, os.WriteFile(file, []byte("[Service]\nEnvironment=NCCL_DEBUG=LOUD\n"), 0o600))
	status, out, errs := answer("", "env", "check", file)
	assert.Equal(t, 1, status)
	assert.Empty(t, out)
	assert.Contains(t, errs, "--format")
}

func TestEnvExplain(t *testing.T) {
	status, out, _ := answer("", "env", "explain", "mccl_max_nrings")
	require.Zero(t, status)
	assert.Regexp(t, `(?s)^MCCL_MAX_NCHANNELS .*clamped.*Default +32\n.*MCCL_MAX_NRINGS`, out)
}

func TestEnvPresetsPassTheCheck(t *testing.T) {
	presets, err := envcheck.Presets()
	require.NoError(t, err)
	require.NotEmpty(t, presets)
	for _, p := range presets {
		status, script, _ := answer("", "env", "preset", strings.ToUpper(p.Name))
		require.Zero(t, status)
		assert.Contains(t, script, "\nexport ")
		assert.Subset(t, envcheck.Names(), func() (names []string) {
			for _, s := range p.Settings {
				names = append(names, s.Name)
			}
			return names
		}())
		_, out, _ := answer(script, "env", "check", "-")
		assert.Equal(t, "ok\n", out, p.Name)
	}
}

func TestEnvPresetAsksForTheSitesValues(t *testing.T) {
	_, script, errs := answer("", "env", "preset", "multi-node")
	assert.NotContains(t, script, "\nexport MCCL_IB_HCA")
	assert.Contains(t, errs, "add MCCL_IB_HCA=VALUE")

	const path = "/opt/it's $(a) `b` \\ \"c\";\n*.so"
	_, script, errs = answer("", "env", "preset", "heterogeneous", "MCCL_HC_PLUGIN="+path)
	assert.Empty(t, errs)
	_, word, _ := strings.Cut(script, "export MCCL_HC_PLUGIN=")
	fields, err := shell.Fields(word, func(string) string { return "" })
	require.NoError(t, err)
	assert.Equal(t, []string{path}, fields)
}

func TestEnvUsage(t *testing.T) {
	for args, want := range map[string]string{
		"chekc":                             "unknown command",
		"check a b":                         "at most 1",
		"explain":                           "1 arg",
		"explain MCCL_DEBGU":                "MCCL_DEBUG?",
		"preset fast":                       "peak-performance",
		"preset multi-node mlx5_0":          "VARIABLE=VALUE",
		"preset multi-node PATH=x":          "does not set",
		"preset multi-node MCCL_IB_HCA=a;b": "not valid",
	} {
		status, out, errs := answer("", strings.Fields("env "+args)...)
		assert.Equal(t, 2, status, args)
		assert.Empty(t, out)
		assert.Contains(t, errs, want)
	}
}
