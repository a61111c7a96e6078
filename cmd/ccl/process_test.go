package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// asCommand, when set, makes the test binary the command, so that tests have real processes with nothing to build.
const asCommand = "CCL_TEST_AS_COMMAND"

// commandSetup runs before the command in such a process.
var commandSetup []func()

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		for _, setup := range commandSetup {
			setup()
		}
		main()
	}
	os.Exit(m.Run())
}

// cclProcess prepares a process of the command on the fake, with only these further variables.
func cclProcess(t *testing.T, env []string, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = append([]string{
		asCommand + "=1", "GOCCL_BACKEND=fake", "GORACE=atexit_sleep_ms=0",
		"PATH=" + os.Getenv("PATH"), "GOCOVERDIR=" + t.TempDir(),
	}, env...)
	cmd.WaitDelay = time.Minute
	return cmd
}

type processResult struct {
	status         int
	stdout, stderr string
}

func finishProcess(t *testing.T, cmd *exec.Cmd) processResult {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exited *exec.ExitError
	if err := cmd.Run(); !errors.As(err, &exited) {
		require.NoError(t, err)
	}
	return processResult{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}
