//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunNamesAScriptsBadFirstLine(t *testing.T) {
	for text, want := range map[string]string{
		"#!/bin/sh\r\ntrue\r\n":       "CRLF",
		"#!/usr/bin/env sh\r\ntrue\n": "CRLF",
		"\ufeff#!/bin/sh\ntrue\n":     "byte order mark",
		"#!/no/such/shell\n":          "interpreter in its #! line is missing",
		"#!/bin/sh\nexit 1\n":         "",
	} {
		script := filepath.Join(t.TempDir(), "job.sh")
		require.NoError(t, os.WriteFile(script, []byte(text), 0o700))
		got := finishProcess(t, cclProcess(t, nil, "run", "-n", "2", script))
		assert.NotZero(t, got.status, text)
		if assert.Contains(t, got.stderr, want); want == "" {
			assert.NotContains(t, got.stderr, "#!")
		}
	}
}

func TestDoctorSeesTheLimitOnOpenFiles(t *testing.T) {
	cmd := cclProcess(t, []string{"RANK=1", "WORLD_SIZE=100", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=2000"}, "doctor")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 64 && exec "$@"`, "sh"}, cmd.Args...)
	got := finishProcess(t, cmd)
	assert.Equal(t, 1, got.status, got.stderr)
	assert.Contains(t, got.stdout, "error: open files: the limit is 64")
}
