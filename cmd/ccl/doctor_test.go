package main

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func diagnose(args ...string) (status int, output string) {
	var text strings.Builder
	status = execute(args, nil, &text, &text)
	return status, text.String()
}

func TestDoctorCommand(t *testing.T) {
	t.Setenv("GOCCL_BACKEND", "fake")
	status, output := diagnose("doctor")
	assert.Equal(t, 0, status, output)
	assert.Contains(t, output, "fake: usable, selected")

	t.Setenv("GOCCL_TIMEOUT", "soon")
	status, output = diagnose("doctor", "--json")
	assert.Equal(t, 1, status)
	var report struct {
		Selected string
		Problems []map[string]string
	}
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	assert.Equal(t, "fake", report.Selected)
	require.NotEmpty(t, report.Problems)
	assert.Subset(t, report.Problems[0], map[string]string{"severity": "error", "subject": "GOCCL_TIMEOUT"})

	status, _ = diagnose("doctor", "extra")
	assert.Equal(t, 2, status)
}

func TestTopoCommand(t *testing.T) {
	status, output := diagnose("topo", "--json")
	if runtime.GOOS != "linux" {
		assert.Equal(t, 1, status)
		assert.Contains(t, output, "sysfs")
		return
	}
	require.Equal(t, 0, status, output)
	var report struct {
		Source         string
		Devices, Links []json.RawMessage
	}
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	assert.Contains(t, []string{"nvml", "sysfs"}, report.Source)
	assert.NotNil(t, report.Devices)
	assert.Len(t, report.Links, len(report.Devices))
}
