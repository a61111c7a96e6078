//go:build linux

package jobtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/launch/port"
)

// patience bounds waits that end soon unless something hangs.
const patience = 90 * time.Second

// A process is one rank.
type process struct {
	t       testing.TB
	rank    int
	cmd     *exec.Cmd
	orders  *json.Encoder
	replies chan reply // closed when the process ends
	logPath string
}

// A job is some ranks' processes.
type job []*process

// A spec says how to start a job.
type spec struct {
	size     int
	env      []string
	hosts    []int                   // poses
	backends []string                // by rank, in a mixed job
	master   string                  // 127.0.0.1 if empty
	prefix   func(rank int) []string // a command that runs the rank's
}

// masterPort returns a port that nothing else will take before rank 0 does.
func (s spec) masterPort(t testing.TB) int {
	if s.master != "" {
		return 29500 // below the ephemeral ports, in a network that is the test's own
	}
	r, err := port.Reserve()
	require.NoError(t, err)
	t.Cleanup(r.Release)
	return r.Number
}

// launch starts the processes, which then wait for orders.
func launch(t testing.TB, s spec) job {
	self, err := os.Executable()
	require.NoError(t, err)
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GOCCL_") || strings.HasPrefix(v, "LOCAL_") })
	env = append(env, workerVariable+"=1", "GOCCL_LAUNCHER=env", "GOCCL_BACKEND=fake", "GOCCL_TIMEOUT=0", "GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"MASTER_ADDR="+cmp.Or(s.master, "127.0.0.1"), fmt.Sprint("MASTER_PORT=", s.masterPort(t)), fmt.Sprint("WORLD_SIZE=", s.size))
	dir := t.TempDir()
	env = append(env, "HOME="+dir, "XDG_CONFIG_HOME=") // hosts share the secret that is kept there
	j := make(job, s.size)
	for rank := range j {
		command := []string{self}
		if s.prefix != nil {
			command = append(s.prefix(rank), self)
		}
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Env = slices.Concat(env, s.env, []string{fmt.Sprint("RANK=", rank)})
		cmd.Cancel = nil // the clean-up kills it, after it has shown its log
		j[rank] = start(t, rank, cmd, filepath.Join(dir, fmt.Sprint(rank)))
	}
	j.must(order{Do: "ready"})
	return j
}

func start(t testing.TB, rank int, cmd *exec.Cmd, logPath string) *process {
	log, err := os.Create(logPath)
	require.NoError(t, err)
	defer func() { require.NoError(t, log.Close()) }()
	cmd.Stderr = log
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	p := &process{t: t, rank: rank, cmd: cmd, orders: json.NewEncoder(in), replies: make(chan reply, 16), logPath: logPath}
	go func() {
		defer close(p.replies)
		for decoder := json.NewDecoder(out); ; {
			var r reply
			if decoder.Decode(&r) != nil {
				return
			}
			p.replies <- r
		}
	}()
	t.Cleanup(func() {
		if t.Failed() {
			_ = cmd.Process.Signal(syscall.SIGQUIT) // for the stacks; it may have ended already
			time.Sleep(200 * time.Millisecond)
			t.Logf("the log of rank %d:\n%s", rank, p.log())
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return p
}

// join starts a job and has it call Init.
func join(t testing.TB, s spec) job {
	j := launch(t, s)
	j.must(order{Do: "init", Hosts: s.hosts, Backends: s.backends})
	return j
}

func (p *process) log() string {
	text, err := os.ReadFile(p.logPath)
	require.NoError(p.t, err)
	return string(text)
}

func (p *process) signal(s syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(s)) }

// without returns the other ranks.
func (j job) without(ranks ...int) job {
	return slices.DeleteFunc(slices.Clone(j), func(p *process) bool { return slices.Contains(ranks, p.rank) })
}

func (j job) send(o order) {
	for _, p := range j {
		require.NoError(p.t, p.orders.Encode(o))
	}
}

// wait returns each rank's next reply.
func (j job) wait() []reply {
	replies := make([]reply, len(j))
	for i, p := range j {
		p.t.Helper()
		select {
		case r, alive := <-p.replies:
			require.True(p.t, alive, "rank %d has exited", p.rank)
			replies[i] = r
		case <-time.After(patience):
			p.t.Fatalf("rank %d hangs", p.rank)
		}
	}
	return replies
}

// expect waits for replies of one kind that blame exactly these peers.
func (j job) expect(kind string, peers ...int) []reply {
	j[0].t.Helper()
	replies := j.wait()
	for i, r := range replies {
		require.Equal(j[i].t, kind, r.Kind, "rank %d: %s", j[i].rank, r.Text)
		require.Equal(j[i].t, peers, r.Peers, "rank %d: %s", j[i].rank, r.Text)
	}
	return replies
}

// must gives an order that must succeed.
func (j job) must(o order) []reply {
	j[0].t.Helper()
	j.send(o)
	return j.expect("ok")
}

// endless keeps the ranks in calls until one fails.
var endless = order{Do: "steps", N: 1 << 30}

// finish checks that the job still computes, and that it closes without a leak.
func (j job) finish() {
	j[0].t.Helper()
	j.must(order{Do: "steps", N: 12})
	j.must(order{Do: "close"})
}

// shrink has these ranks go on alone.
func (j job) shrink(timeout time.Duration) {
	j[0].t.Helper()
	var ranks []int
	for _, p := range j {
		ranks = append(ranks, p.rank)
	}
	for _, r := range j.must(order{Do: "shrink", Timeout: timeout}) {
		require.Equal(j[0].t, ranks, r.Ranks)
	}
}

// latest returns the time of the last reply.
func latest(replies []reply) time.Time {
	return slices.MaxFunc(replies, func(a, b reply) int { return a.At.Compare(b.At) }).At
}
