//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

var (
	runs      = flag.Int("runs", 8, "jobs in TestRandomFaults")
	firstSeed = flag.Int("seed", 1, "the seed of the first of those jobs; each further one takes the next")
)

// Ranks repeat a collective and check every result, until one of them is killed, frozen or timed out.
// No call may succeed with a wrong result, no process may crash, and all must have closed and exited promptly.
func TestRandomFaults(t *testing.T) {
	var slowest time.Duration
	for seed := *firstSeed; seed < *firstSeed+*runs; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			p := newPlan(seed)
			t.Logf("seed %d: %+v", seed, p)
			took := p.run(t)
			t.Logf("the last survivor ended after %v", took.Round(time.Millisecond))
			slowest = max(slowest, took)
		})
	}
	if *ownRank < 0 {
		t.Logf("%d runs; the slowest survivor ended %v after the failure", *runs, slowest.Round(time.Millisecond))
	}
}

type fault string

const (
	kill    fault = "kill"
	freeze  fault = "freeze"
	timeOut fault = "timeout"
)

// notice is the heartbeat, or the deadline of a call, by which the peers notice a frozen rank.
const notice = time.Second

// deadlineLine is what the victim of a timeout prints first.
const deadlineLine = "deadline %d\n"

// A plan is all that a seed decides. The scheduling of threads still differs between runs.
type plan struct {
	Ranks, Victim int
	Check         bool
	Collective    string
	Count         int  // elements in each rank's part
	OnDevice      bool // or else in Go slices
	Enqueued      int  // calls that are enqueued before the first Wait; 0 for blocking calls

	Fault fault
	After int // the rounds before the fault is armed
	// The fault strikes before this step of the victim's kernels, or if that is 0 after Delay, wherever the victim is.
	// For a timeout the kernel hangs at that step, and Delay is the deadline.
	Step      int
	Delay     time.Duration
	Frozen    time.Duration // cut short when the peers have ended
	Heartbeat bool          // what notices a frozen rank, or else deadlines
}

// Any six seeds in a row have each fault with the check and without it.
func newPlan(seed int) plan {
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	coin := func() bool { return r.IntN(2) == 0 }
	between := func(from, to time.Duration) time.Duration { return from + time.Duration(r.Int64N(int64(to-from))) }
	p := plan{
		Ranks: 2 + r.IntN(3), Check: seed%2 == 0, Count: 1 << r.IntN(15), OnDevice: coin(),
		Collective: []string{"AllReduce", "AllReduce", "AllGather", "ReduceScatter", "Broadcast", "AllToAll"}[r.IntN(6)],
		Fault:      []fault{kill, freeze, timeOut}[uint(seed)%3], After: r.IntN(4),
	}
	p.Victim = r.IntN(p.Ranks)
	if coin() {
		p.Enqueued, p.OnDevice = 1+r.IntN(3), true
	}
	if r.IntN(3) > 0 {
		p.Step = 1 + r.IntN(4*p.Ranks)
	} else {
		p.Delay = between(0, 30*time.Millisecond)
	}
	if p.Fault == timeOut && p.Step > 0 {
		p.Delay = between(200*time.Millisecond, 500*time.Millisecond)
	}
	if p.Fault == freeze {
		p.After++ // the first round connects, which may take longer than notice
		p.Frozen, p.Heartbeat = between(2*notice, 8*time.Second), coin()
	}
	return p
}

// run runs the job, and returns how long after the failure the last survivor ended.
func (p plan) run(t *testing.T) (slowest time.Duration) {
	opts := []ccl.Option{ccl.WithCheck(p.Check)}
	if p.Heartbeat {
		opts = append(opts, ccl.WithHeartbeat(notice))
	}
	processes := job{size: p.Ranks}.start(t, joined(t, func(ctx context.Context, c *ccl.Comm) { p.play(ctx, t, c) }, opts...))

	expectEnd := func(since time.Time, survivors ...*process) {
		expectPass(t, survivors...)
		for _, survivor := range survivors {
			assert.Less(t, survivor.end.Sub(since), promptly, "rank %d ended late", survivor.rank)
			slowest = max(slowest, survivor.end.Sub(since))
		}
	}
	victim, peers := processes[p.Victim], without(processes, p.Victim)
	switch p.Fault {
	case kill:
		expectKilled(t, victim)
		expectEnd(victim.end, peers...)
	case freeze:
		victim.awaitFrozen(t)
		noticed := time.Now().Add(notice)
		awaitEnd(peers, p.Frozen)
		victim.signal(t, syscall.SIGCONT)
		expectEnd(time.Now(), victim)
		expectEnd(noticed, peers...)
	case timeOut:
		<-victim.ended
		var deadline int64
		_, err := fmt.Sscanf(victim.output.String(), deadlineLine, &deadline)
		require.NoError(t, err, victim.output.String())
		expectEnd(time.Unix(0, deadline), processes...)
	}
	return slowest
}

// play is one rank's part.
func (p plan) play(ctx context.Context, t *testing.T, c *ccl.Comm) {
	calls := make([]*checkedCall, max(1, p.Enqueued))
	for i := range calls {
		calls[i] = newCheckedCall(t, c, p.Collective, p.Count, p.OnDevice)
	}
	var err error
	for round := 0; err == nil; round++ {
		if round == p.After && c.Rank() == p.Victim {
			ctx = p.arm(ctx, t)
		}
		limit := patience
		if p.Fault == freeze && !p.Heartbeat && round >= p.After {
			limit = notice
		}
		err = p.playRound(ctx, c, limit, calls, round)
	}
	for _, kind := range []error{ccl.ErrInvalid, ccl.ErrUnsupported, ccl.ErrMismatch} {
		assert.NotErrorIs(t, err, kind)
	}
}

func (p plan) playRound(ctx context.Context, c *ccl.Comm, limit time.Duration, calls []*checkedCall, round int) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if p.Enqueued == 0 {
		return calls[0].check(c.Do(ctx, calls[0].prepare(round)))
	}
	var works []*ccl.Work
	var err error
	for i := 0; i < len(calls) && err == nil; i++ {
		var work *ccl.Work
		if work, err = c.Enqueue(ctx, 0, calls[i].prepare(round*len(calls)+i)); err == nil {
			works = append(works, work)
		}
	}
	for i, work := range works {
		err = errors.Join(err, calls[i].check(work.Wait()))
	}
	return err
}

// arm sets the fault, and returns the context for the victim's further calls.
func (p plan) arm(ctx context.Context, t *testing.T) context.Context {
	if p.Step > 0 {
		setMock("%s=%d", map[fault]string{kill: "kill-at", freeze: "freeze-at", timeOut: "hang-at"}[p.Fault], p.Step)
	} else if p.Fault != timeOut {
		signal := map[fault]syscall.Signal{kill: syscall.SIGKILL, freeze: syscall.SIGSTOP}[p.Fault]
		time.AfterFunc(p.Delay, func() { assert.NoError(t, syscall.Kill(os.Getpid(), signal)) })
	}
	if p.Fault != timeOut {
		return ctx
	}
	deadline := time.Now().Add(p.Delay)
	fmt.Printf(deadlineLine, deadline.UnixNano())
	ctx, cancel := context.WithDeadline(ctx, deadline)
	t.Cleanup(cancel)
	return ctx
}
