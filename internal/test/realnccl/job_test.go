//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/launch/port"
)

// Every test has its ranks in new processes, so that it gets a fresh NCCL, and a crash or a hang fails only that test.
// Those processes run the same test of this binary, up to its call of start.

var ownRank = flag.Int("rank", -1, "set by a test for its own processes")

const (
	// promptly is the limit on what must not wait for a timeout.
	promptly = 5 * time.Second
	// patience is the timeout of a call, which no test should meet.
	patience = 15 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv("MOCKCUDA_FOLDER") == "" {
		fmt.Fprintln(os.Stderr, "run these tests under ci/mockcuda/run, or by ci/real-nccl")
		os.Exit(2)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// A job is some processes, each with the environment of one rank.
type job struct {
	size  int
	env   []string
	limit time.Duration // on a process, if it needs more than twice patience
}

// A process is one of a job.
type process struct {
	rank   int
	cmd    *exec.Cmd
	ended  chan struct{}
	output bytes.Buffer // this and end may be read once ended is closed
	end    time.Time
}

// start starts the processes and returns them. In those processes it calls body instead, and ends the test.
func (j job) start(t *testing.T, body func(rank int)) []*process {
	t.Helper()
	if *ownRank >= 0 {
		body(*ownRank)
		t.SkipNow()
	}
	master, err := port.Reserve()
	require.NoError(t, err)
	t.Cleanup(master.Release)

	thisTest := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	processes := make([]*process, j.size)
	for rank := range processes {
		p := &process{rank: rank, ended: make(chan struct{})}
		p.cmd = exec.CommandContext(t.Context(), os.Args[0], "-test.run", thisTest, "-rank", fmt.Sprint(rank),
			"-test.timeout", max(j.limit, 2*patience).String(), "-runs", fmt.Sprint(*runs), "-seed", fmt.Sprint(*firstSeed))
		p.cmd.Env = append(os.Environ(), "GOCCL_TIMEOUT="+patience.String(), "MASTER_ADDR=127.0.0.1",
			fmt.Sprint("MASTER_PORT=", master.Number), fmt.Sprint("WORLD_SIZE=", j.size), fmt.Sprint("RANK=", rank),
			fmt.Sprint("LOCAL_RANK=", rank))
		p.cmd.Env = append(p.cmd.Env, j.env...)
		p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a frozen rank must not outlast a crashed test
		require.NoError(t, p.cmd.Start())
		go func() {
			_ = p.cmd.Wait() // the status is in ProcessState
			p.end = time.Now()
			close(p.ended)
		}()
		t.Cleanup(func() { <-p.ended })
		processes[rank] = p
	}
	return processes
}

// run runs body in each process, all of which must pass.
func (j job) run(t *testing.T, body func(rank int)) []*process {
	t.Helper()
	processes := j.start(t, body)
	expectPass(t, processes...)
	return processes
}

// inProcesses runs body on size ranks with a process each.
func inProcesses(t *testing.T, size int, body func(context.Context, *ccl.Comm), opts ...ccl.Option) {
	t.Helper()
	job{size: size}.run(t, joined(t, body, opts...))
}

// inOneProcess runs body, which may call ccl.Run, in a new process.
func inOneProcess(t *testing.T, body func()) {
	t.Helper()
	job{size: 1}.run(t, func(int) { body() })
}

// joined gives body the job's communicator, and closes that afterwards.
func joined(t *testing.T, body func(context.Context, *ccl.Comm), opts ...ccl.Option) func(int) {
	return func(int) {
		c, err := ccl.Init(t.Context(), opts...)
		require.NoError(t, err)
		defer func() {
			// Before 2.24, NCCL retries a connection to a dead peer without reading its abort flag.
			if err := c.Close(); err != nil && assert.Less(t, ncclVersion(), 22400, "Close: %v", err) {
				assert.ErrorContains(t, err, "waiting inside the library for a peer to connect")
			}
		}()
		body(t.Context(), c)
	}
}

func expectPass(t *testing.T, processes ...*process) {
	t.Helper()
	for _, p := range processes {
		<-p.ended
		if !p.cmd.ProcessState.Success() {
			t.Errorf("rank %d: %v\n%s", p.rank, p.cmd.ProcessState, &p.output)
		}
	}
}

func expectKilled(t *testing.T, p *process) {
	t.Helper()
	<-p.ended
	if p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL || strings.Contains(p.output.String(), wrongResult) {
		t.Errorf("rank %d was to be killed with nothing wrong: %v\n%s", p.rank, p.cmd.ProcessState, &p.output)
	}
}

// without returns all processes but one.
func without(processes []*process, rank int) []*process {
	return append(processes[:rank:rank], processes[rank+1:]...)
}

// awaitEnd returns when the processes have ended, or after limit.
func awaitEnd(processes []*process, limit time.Duration) {
	late := time.After(limit)
	for _, p := range processes {
		select {
		case <-p.ended:
		case <-late:
			return
		}
	}
}

// awaitFrozen returns when the process has stopped itself.
func (p *process) awaitFrozen(t *testing.T) {
	t.Helper()
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)) // a missing file shows as ended
		if bytes.Contains(status, []byte("State:\tT")) {
			return
		}
		select {
		case <-p.ended:
			t.Fatalf("rank %d ended before it froze: %v\n%s", p.rank, p.cmd.ProcessState, &p.output)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (p *process) signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(signal))
}

// sumOnes all-reduces n ones in a Go slice. It fails the test if the call returns nil with a wrong sum.
func sumOnes(ctx context.Context, t *testing.T, c *ccl.Comm, n int) error {
	t.Helper()
	values := make([]int32, n)
	for i := range values {
		values[i] = 1
	}
	if err := c.AllReduce(ctx, ccl.Slice(values), ccl.Slice(values), ccl.Sum); err != nil {
		return err
	}
	expectValues(t, values, func(int) int32 { return int32(c.Size()) })
	return nil
}

const wrongResult = "a call returned nil with a wrong result"

func expectValues(t *testing.T, got []int32, want func(i int) int32) {
	t.Helper()
	for i, value := range got {
		if value != want(i) {
			// Printed at once, since the process may be killed before the test ends.
			fmt.Printf("%s: element %d of %d is %d, not %d\n", wrongResult, i, len(got), value, want(i))
			t.Fail()
			return
		}
	}
}

func alloc(t *testing.T, c *ccl.Comm, n int, dtype ccl.DType) ccl.Buffer {
	t.Helper()
	buffer, err := c.Alloc(n, dtype)
	assert.NoError(t, err)
	return buffer
}

// withAndWithoutCheck runs test as two subtests.
func withAndWithoutCheck(t *testing.T, test func(*testing.T, ccl.Option)) {
	for _, on := range []bool{true, false} {
		t.Run(fmt.Sprint("check=", on), func(t *testing.T) { test(t, ccl.WithCheck(on)) })
	}
}
