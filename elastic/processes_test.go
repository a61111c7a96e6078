//go:build unix

package elastic_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	backends = flag.String("backends", "fake", "of the workers, which take turns, separated by commas")
	standins = flag.String("standins", "", "the folder of the vendors' stand-ins")
)

// A crew is a job whose members are processes. It checks each commit against a job of one rank that nothing disturbs.
type crew struct {
	t      testing.TB
	role   role
	env    []string
	prefix func(slot int) []string // of a worker's command

	mu      sync.Mutex
	slots   map[int]*process
	weights []weights     // by step
	groups  map[int]int32 // that has committed each step
	settled int           // commits in a group that had failed
	changed chan struct{}
}

type process struct {
	*exec.Cmd
	killed bool
	latest report
	ended  chan struct{}
}

func newCrew(t testing.TB, r role, env ...string) *crew {
	r.Dir = t.TempDir()
	return &crew{
		t: t, role: r, env: env, prefix: func(int) []string { return nil },
		slots: map[int]*process{}, weights: []weights{{}}, groups: map[int]int32{}, changed: make(chan struct{}, 1),
	}
}

func (c *crew) start(slot int) {
	self, err := os.Executable()
	require.NoError(c.t, err)
	r := c.role
	r.Slot = slot
	text, err := json.Marshal(r)
	require.NoError(c.t, err)
	names := strings.Split(*backends, ",")
	backend := names[slot%len(names)]

	command := append(c.prefix(slot), self)
	p := &process{Cmd: exec.Command(command[0], command[1:]...), ended: make(chan struct{})}
	p.Env = slices.Concat(os.Environ(), []string{
		workerVariable + "=" + string(text), "GOCCL_BACKEND=" + backend, fmt.Sprint("LOCAL_RANK=", slot), "GOCCL_TOKEN=" + secret,
		"GOCCL_SOCKET_IFNAME=lo", "GOCCL_TIMEOUT=" + patience.String(), "GORACE=atexit_sleep_ms=0",
	}, c.env)
	if *standins != "" {
		p.Env = append(p.Env, "LD_LIBRARY_PATH="+filepath.Join(*standins, backend))
	}
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // or a stopped worker gets SIGHUP when the shell that began the test ends
	var log strings.Builder
	p.Stderr = &log
	_, err = p.StdinPipe()
	require.NoError(c.t, err)
	output, err := p.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, p.Start())
	c.locked(func() { c.slots[slot] = p })
	go func() {
		defer close(p.ended)
		c.read(p, output)
		err := p.Wait()
		c.locked(func() {
			if err != nil && !p.killed || strings.Contains(log.String(), "violation") || c.t.Failed() && c.slots[slot] == p {
				c.t.Errorf("slot %d: %v\n%s", slot, err, log.String()[max(0, log.Len()-3000):])
			}
		})
	}()
	c.t.Cleanup(func() { c.end(p) })
}

func (c *crew) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *crew) read(p *process, output io.Reader) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var r report
		if json.Unmarshal(lines.Bytes(), &r) == nil { // a vendor's library may print too
			c.locked(func() { c.check(p, r) })
		}
	}
}

func (c *crew) check(p *process, r report) {
	for step := len(c.weights) - 1; step < r.Step; step++ {
		gradient := c.weights[step].gradient(step, 0, 1)
		c.weights = append(c.weights, c.weights[step].updated(gradient[:]))
	}
	if c.t.Failed() {
		return
	}
	assert.Equal(c.t, c.weights[r.Step], r.Weights, "after step %d", r.Step)
	if r.Event == "commit" {
		assert.Greater(c.t, r.Step, p.latest.Step, "a process has gone back")
		if group, done := c.groups[r.Step]; done {
			assert.Equal(c.t, group, r.Group, "two groups have committed step %d", r.Step)
		}
		if c.groups[r.Step] = r.Group; r.Broken {
			c.settled++
		}
	}
	p.latest = r
}

func (c *crew) end(p *process) {
	c.locked(func() { p.killed = true })
	_ = p.Process.Kill() // it may have ended
	<-p.ended
}

func (c *crew) kill(slot int) {
	c.end(c.slots[slot])
	c.locked(func() { delete(c.slots, slot) })
}

// awaitSteps returns the slots, by rank, of a group of this size once all of it has made a step that has yet to begin.
func (c *crew) awaitSteps(size int) (slots []int) {
	c.t.Helper()
	var from int
	c.locked(func() { from = len(c.weights) })
	for timeout := time.After(patience); ; {
		slots = slices.Repeat([]int{-1}, size)
		c.mu.Lock()
		for slot, p := range c.slots {
			if r := p.latest; r.Step > from && r.Size == size && r.Group == c.groups[len(c.weights)-1] {
				slots[r.Rank] = slot
			}
		}
		c.mu.Unlock()
		require.False(c.t, c.t.Failed())
		if !slices.Contains(slots, -1) {
			return slots
		}
		select {
		case <-c.changed:
		case <-timeout:
			require.FailNow(c.t, "the job is stuck")
		}
	}
}

func (c *crew) mark(name string) {
	assert.NoError(c.t, os.WriteFile(filepath.Join(c.role.Dir, name), nil, 0o600))
}

// finish ends the job, and checks that each result has every step that any process has committed.
func (c *crew) finish() {
	c.t.Helper()
	c.mark("stop")
	for _, p := range c.slots {
		select {
		case <-p.ended:
		case <-time.After(patience):
			require.FailNow(c.t, "a worker did not end")
		}
	}
	results := 0
	for _, p := range c.slots {
		if p.latest.Event != "spare" {
			results++
			assert.Equal(c.t, report{Event: "result", Step: len(c.groups), Weights: c.weights[len(c.weights)-1]}, p.latest)
		}
	}
	assert.GreaterOrEqual(c.t, results, c.role.Min)
}

func TestProcessesOutliveTheKillOfEach(t *testing.T) {
	t.Parallel()
	c := newCrew(t, role{Min: 2, Max: 4, Pause: 5 * time.Millisecond})
	for slot := range 4 {
		c.start(slot)
	}
	for _, ranks := range [][]int{{0}, {3}, {0, 1}} {
		slots := c.awaitSteps(4)
		for _, rank := range ranks {
			c.kill(slots[rank])
		}
		c.awaitSteps(4 - len(ranks))
		for _, rank := range ranks {
			c.start(slots[rank])
		}
	}
	c.awaitSteps(4)
	c.finish()
}

// BenchmarkRecovery times a job of four from the kill of a rank until the others are stepping, and until four are again,
// with a process that is started then.
func BenchmarkRecovery(b *testing.B) {
	for _, rank := range []int{0, 3} {
		b.Run(fmt.Sprint("rank", rank), func(b *testing.B) {
			c := newCrew(b, role{Min: 3, Max: 4, Pause: time.Millisecond})
			for slot := range 4 {
				c.start(slot)
			}
			slots := c.awaitSteps(4)
			var three, four, worst time.Duration
			for b.Loop() {
				began := time.Now()
				c.kill(slots[rank])
				c.awaitSteps(3)
				three += time.Since(began)
				c.start(slots[rank])
				slots = c.awaitSteps(4)
				four, worst = four+time.Since(began), max(worst, time.Since(began))
			}
			c.finish()
			b.ReportMetric(1e3*three.Seconds()/float64(b.N), "ms-to-three")
			b.ReportMetric(1e3*four.Seconds()/float64(b.N), "ms-to-four")
			b.ReportMetric(1e3*worst.Seconds(), "ms-worst")
		})
	}
}
