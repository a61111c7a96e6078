//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/launch"
)

// runScript prepares "ccl run" of a shell script, in an empty folder.
func runScript(t *testing.T, ranks int, script string, flags ...string) *exec.Cmd {
	t.Helper()
	cmd := cclProcess(t, nil, slices.Concat([]string{"run", "-n", strconv.Itoa(ranks)}, flags, []string{"--", "sh", "-c", script})...)
	cmd.Dir = t.TempDir()
	return cmd
}

func sortedLines(text string) []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(text, "\n"), "\n")))
}

// A liveJob is a "ccl run" that has not ended. All its descendants hold its output open.
type liveJob struct {
	*exec.Cmd
	pipe  *os.File
	lines *bufio.Reader
}

func startJob(t *testing.T, cmd *exec.Cmd) liveJob {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	require.NoError(t, r.SetReadDeadline(time.Now().Add(time.Minute)))
	cmd.Stdout = w
	require.NoError(t, cmd.Start())
	w.Close()
	return liveJob{cmd, r, bufio.NewReader(r)}
}

func (j liveJob) read(t *testing.T, n int) (lines []string) {
	t.Helper()
	for range n {
		line, err := j.lines.ReadString('\n')
		require.NoError(t, err)
		lines = append(lines, strings.TrimSpace(line))
	}
	slices.Sort(lines)
	return lines
}

// end returns the exit status, once no descendant is left.
func (j liveJob) end(t *testing.T) int {
	t.Helper()
	_, err := io.ReadAll(j.lines)
	require.NoError(t, err, "a process was left behind")
	_ = j.Wait()
	return j.ProcessState.ExitCode()
}

func TestRunSetsTheJobsVariablesOverAnOuterLaunchers(t *testing.T) {
	t.Parallel()
	tokens := map[string]bool{"outer": true}
	for range 2 {
		cmd := runScript(t, 3, `env > "env$RANK"`)
		cmd.Env = append(cmd.Env, "RANK=7", "WORLD_SIZE=8", "MASTER_ADDR=outer.invalid", "MASTER_PORT=1", "GOCCL_TOKEN=outer",
			"TORCHELASTIC_RUN_ID=x", "OMPI_COMM_WORLD_RANK=5", "OMPI_COMM_WORLD_SIZE=6", "GOCCL_LAUNCHER=openmpi", "KEPT=a b")
		result := finishProcess(t, cmd)
		require.Zero(t, result.status)
		assert.Contains(t, result.stderr, "one of 6, and each makes a separate job")

		shared := map[[2]string]bool{}
		for rank := range 3 {
			text, err := os.ReadFile(filepath.Join(cmd.Dir, fmt.Sprint("env", rank)))
			require.NoError(t, err)
			env := map[string]string{}
			for _, line := range sortedLines(string(text)) {
				name, value, _ := strings.Cut(line, "=")
				env[name] = value
			}
			job, found, err := launch.Detect(func(name string) string { return env[name] })
			require.NoError(t, err)
			assert.True(t, found)
			assert.Equal(t, []int{rank, 3, rank}, []int{job.Rank, job.Size, job.LocalRank})
			assert.Equal(t, []string{"3", "127.0.0.1", "a b"}, []string{env["LOCAL_WORLD_SIZE"], env["MASTER_ADDR"], env["KEPT"]})
			shared[[2]string{env["MASTER_PORT"], env["GOCCL_TOKEN"]}] = true
			tokens[env["GOCCL_TOKEN"]] = true
		}
		assert.Len(t, shared, 1)
	}
	assert.Len(t, tokens, 3, "each job has a token of its own")
}

func TestRunHoldsThePortBeforeRankZeroListens(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux holds the port")
	}
	job := startJob(t, runScript(t, 1, `echo "$MASTER_ADDR:$MASTER_PORT"; exec sleep 600`))
	address := job.read(t, 1)[0]

	// Without SO_REUSEADDR, a socket meets the obstacle that one does which asks for any port.
	stranger := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			assert.NoError(t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 0))
		})
	}}
	_, err := stranger.Listen(t.Context(), "tcp", address)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	if rankZero, err := net.Listen("tcp", address); assert.NoError(t, err) {
		rankZero.Close()
	}
	require.NoError(t, job.Process.Signal(syscall.SIGTERM))
	job.end(t)
}

func TestRunPassesArgumentsAsTheyAre(t *testing.T) {
	t.Parallel()
	got := finishProcess(t, cclProcess(t, nil, "run", "-n", "1", "printf", "%s|", "-n", "--label", "$HOME; 'a b'", ""))
	assert.Equal(t, processResult{stdout: "-n|--label|$HOME; 'a b'||"}, got)
}

func TestRunGivesStdinToRankZero(t *testing.T) {
	t.Parallel()
	cmd := runScript(t, 2, `echo "$RANK:$(cat)"`)
	cmd.Stdin = strings.NewReader("input")
	assert.Equal(t, []string{"0:input", "1:"}, sortedLines(finishProcess(t, cmd).stdout))
}

func TestRunLabelsWholeLines(t *testing.T) {
	t.Parallel()
	got := finishProcess(t, runScript(t, 2, `printf one; echo oops >&2; printf ' two\n\n%09000d\nunended' 0`, "--label"))
	var want []string
	for _, prefix := range []string{"[0] ", "[1] "} {
		want = append(want, prefix, prefix+strings.Repeat("0", 9000), prefix+"one two", prefix+"unended")
	}
	assert.Equal(t, want, sortedLines(got.stdout))
	assert.Equal(t, []string{"[0] oops", "[1] oops"}, sortedLines(got.stderr))
}

func TestRunEndsWhenLabelledOutputIsClosed(t *testing.T) {
	t.Parallel()
	job := startJob(t, runScript(t, 2, `exec yes`, "--label"))
	job.read(t, 1)
	job.pipe.Close()
	_ = job.Wait()
	assert.Positive(t, job.ProcessState.ExitCode())
}

func TestRunExitsWithTheFailedRanksStatus(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, others, failure, message string
		status                         int
	}{
		{"exit", `:`, `exit 7`, "rank 1 exited with status 7", 7},
		{"signal", `:`, `kill -9 $$`, "rank 1 was ended by signal 9", 137},
		{"the others ignore SIGTERM", `trap '' TERM`, `exit 3`, "rank 1 exited with status 3", 3},
		{"the others fail in turn", `trap 'exit 9' TERM`, `exit 1`, "rank 1 exited with status 1", 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			script := fmt.Sprintf(`if [ $RANK = 1 ]; then until [ -e ready ]; do sleep 0.01; done; %s; fi
				%s; : > ready; sleep 600 & wait`, tc.failure, tc.others)
			got := finishProcess(t, runScript(t, 2, script, "--grace", "100ms"))
			assert.Equal(t, tc.status, got.status)
			assert.Contains(t, got.stderr, tc.message)
		})
	}
}

func TestRunForwardsSignals(t *testing.T) {
	t.Parallel()
	job := startJob(t, runScript(t, 2, `trap 'echo usr1 $RANK' USR1; trap 'echo term $RANK; exit 0' TERM
		echo ready; while :; do sleep 1 & wait; done`, "--grace", "1m"))
	job.read(t, 2)
	require.NoError(t, job.Process.Signal(syscall.SIGUSR1))
	assert.Equal(t, []string{"usr1 0", "usr1 1"}, job.read(t, 2))
	require.NoError(t, job.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, []string{"term 0", "term 1"}, job.read(t, 2))
	assert.Zero(t, job.end(t))
}

func TestRunEndsOnASignal(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		for _, prelude := range []string{":", "trap '' INT TERM"} {
			job := startJob(t, runScript(t, 2, prelude+"; echo ready; exec sleep 600", "--grace", "100ms"))
			job.read(t, 2)
			require.NoError(t, job.Process.Signal(sig))
			assert.Equal(t, 128+int(sig), job.end(t), "%v after %s", sig, prelude)
		}
	}
}

func TestRunLeavesNoDescendant(t *testing.T) {
	t.Parallel()
	const stubborn = `sh -c 'trap "" TERM; sleep 600 & echo $0; : > "ready$RANK"; wait' $PPID &`
	script := stubborn
	if runtime.GOOS == "linux" {
		script = "setsid " + stubborn
	}
	t.Run("when the ranks succeed", func(t *testing.T) {
		t.Parallel()
		job := startJob(t, runScript(t, 2, script+` until [ -e ready$RANK ]; do sleep 0.01; done`))
		assert.Zero(t, job.end(t))
	})
	t.Run("when ccl is killed", func(t *testing.T) {
		t.Parallel()
		job := startJob(t, runScript(t, 2, script+" wait"))
		job.read(t, 2)
		require.NoError(t, job.Process.Kill())
		assert.Equal(t, -1, job.end(t))
	})
	if runtime.GOOS == "linux" {
		t.Run("when the reaper is killed", func(t *testing.T) {
			t.Parallel()
			job := startJob(t, runScript(t, 2, stubborn+" wait"))
			reaper, err := strconv.Atoi(job.read(t, 2)[0])
			require.NoError(t, err)
			require.Greater(t, reaper, 1)
			require.NoError(t, syscall.Kill(reaper, syscall.SIGKILL))
			assert.Equal(t, 137, job.end(t))
		})
	}
}

func TestRunRefuses(t *testing.T) {
	t.Parallel()
	notAProgram := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(notAProgram, []byte("text"), 0o755))
	for _, tc := range []struct {
		args    []string
		status  int
		message string
	}{
		{[]string{"true"}, 2, "-n"},
		{[]string{"-n", "2"}, 2, "name the program"},
		{[]string{"-n", "0", "true"}, 2, "1 to 4096"},
		{[]string{"-n", "4097", "true"}, 2, "1 to 4096"},
		{[]string{"-n", "2", "--grace", "-1s", "true"}, 2, "negative"},
		{[]string{"-n", "2", "no-such-program"}, 1, "no-such-program"},
		{[]string{"-n", "2", notAProgram}, 1, "starting rank 0"},
	} {
		got := finishProcess(t, cclProcess(t, nil, append([]string{"run"}, tc.args...)...))
		assert.Equal(t, tc.status, got.status, tc.args)
		assert.Contains(t, got.stderr, tc.message)
	}
}

func TestRunStartsAJobOfTwoBackends(t *testing.T) {
	t.Parallel()
	cmd := runScript(t, 2, `[ $RANK = 1 ] || export GOCCL_BACKEND=flaky; exec "$SELF" verify -e 0`)
	cmd.Env = append(cmd.Env, "SELF="+cmd.Path)
	got := finishProcess(t, cmd)
	assert.Zero(t, got.status, got.stderr)
	assert.Contains(t, got.stdout, "backend flaky+fake, ranks 2\n")
}
