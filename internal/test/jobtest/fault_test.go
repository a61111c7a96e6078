//go:build linux

package jobtest

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

var (
	faults    = flag.Int("faults", 16, "how many scenarios TestFaults plays")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first; the others count up from it")
)

// TestFaults plays seeded scenarios. A subtest's name is its seed: -run TestFaults -faults 1 -seed N plays it again.
func TestFaults(t *testing.T) {
	before, idle := measure(), goleak.IgnoreCurrent()
	// Most of a scenario is waiting, so more run at once than -parallel would allow.
	slots := make(chan struct{}, 4)
	var running sync.WaitGroup
	tally := map[string]int{}
	for i := range *faults {
		s := newScenario(*firstSeed + uint64(i))
		tally[s.Path]++
		tally[s.Fault]++
		if slices.Contains(s.Backends, "fake") && slices.Contains(s.Backends, otherBackend) {
			tally["mixed"]++
		}
		if s.Second >= 0 {
			tally["kill in Shrink"]++
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(fmt.Sprint(s.Seed), func(t *testing.T) {
				t.Logf("%+v", s)
				if s.inProcess() {
					s.judge(t, s.runInProcess(t))
				} else {
					s.judge(t, s.runProcesses(t))
				}
			})
		})
	}
	running.Wait()
	t.Log("played", tally)
	require.NoError(t, leaks(before, idle))
}

func (s scenario) runInProcess(t *testing.T) map[int]outcome {
	s.doomed, s.thaw = new(atomic.Bool), make(chan struct{}, s.Size)
	die := func(settings *config.Settings) {
		settings.Intercept = func(_ context.Context, rank int, _ []hal.Op) error {
			if rank == s.Victim && s.doomed.Load() {
				return config.ErrDie
			}
			return nil
		}
	}
	if s.Fault != kill {
		die = nil
	}
	outcomes, done := make([]outcome, s.Size), make(chan error, 1)
	go func() {
		done <- ccl.Run(t.Context(), s.Size, func(ctx context.Context, c *ccl.Comm) error {
			outcomes[c.Rank()] = s.play(ctx, c)
			return nil
		}, ccl.WithBackend("fake"), ccl.WithAlgo(s.Algo), ccl.WithProduct(s.Product),
			ccl.WithTimeout(0), ccl.WithLogger(slog.New(slog.DiscardHandler)), posing(s.Hosts), die)
	}()
	select {
	case err := <-done:
		require.NoError(t, err)
	case <-time.After(patience):
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(t.Output(), 1))
		t.Fatal("the ranks hang")
	}
	byRank := map[int]outcome{}
	for rank, o := range outcomes {
		if rank != s.Victim || s.Fault != kill {
			byRank[rank] = o
		}
	}
	return byRank
}

func (s scenario) runProcesses(t *testing.T) map[int]outcome {
	env := []string{"GOCCL_ALGO=" + s.Algo, "GOCCL_PRODUCT=" + s.Product}
	if s.Path == "tcp" {
		env = append(env, "GOCCL_TRANSPORT=tcp")
	}
	if s.Fault == freeze {
		env = append(env, "GOCCL_HEARTBEAT=2s")
	}
	if s.Seed%4 == 0 {
		env = append(env, "GOCCL_TOKEN=secret", "GOCCL_ENCRYPT=on")
	}
	j := join(t, spec{size: s.Size, env: env, hosts: s.Hosts, backends: s.Backends})
	j.send(order{Do: "fault", Fault: &s})
	switch victim := j[s.Victim]; s.Fault {
	case kill, freeze:
		j = j.without(s.Victim)
	case pause:
		for deadline := time.Now().Add(patience); len(victim.replies) == 0 && time.Now().Before(deadline); {
			time.Sleep(100*time.Millisecond + 100*s.Delay)
			victim.signal(syscall.SIGCONT)
		}
	}
	byRank := map[int]outcome{}
	if j = j.without(s.Second); len(j) == 0 {
		return nil
	}
	for i, r := range j.expect("ok") {
		byRank[j[i].rank] = r.Outcome
	}
	j.must(order{Do: "close"})
	return byRank
}

// judge holds the outcomes of the ranks that are still there against the contract.
func (s scenario) judge(t *testing.T, outcomes map[int]outcome) {
	var survivors []int
	for rank := range s.Size {
		if rank != s.Victim || !s.removesVictim() {
			survivors = append(survivors, rank)
		}
	}
	victimNamed := false
	for rank, o := range outcomes {
		t.Logf("rank %d: %+v", rank, o)
		victimNamed = victimNamed || o.First.Kind == "deadline" && slices.Contains(o.First.Peers, s.Victim)
		switch {
		case s.Fault == pause:
			assert.Equal(t, "ok", o.First.Kind, "rank %d", rank)
		case s.Fault == mismatch:
			assert.Equal(t, "mismatch", o.First.Kind, "rank %d", rank)
			assert.LessOrEqual(t, o.Step, s.Step+1, "rank %d got past the mismatch", rank)
		case s.Fault == freeze && s.inProcess():
			assert.Contains(t, []string{"deadline", "peer"}, o.First.Kind, "rank %d", rank)
		case rank == s.Victim && s.Fault == cancel:
			assert.Equal(t, "canceled", o.First.Kind)
		case rank == s.Victim:
			assert.Equal(t, "aborted", o.First.Kind)
			continue
		default:
			assert.Equal(t, "peer", o.First.Kind, "rank %d", rank)
			s.assertBlames(t, rank, o.First, s.Victim, s.Second)
		}
		assert.Equal(t, s.Fault == pause, o.Next.Kind == "ok", "the next call on rank %d", rank)

		if s.Second >= 0 {
			for _, r := range []result{o.Shrink, o.After} {
				if r.Kind != "" && r.Kind != "ok" {
					assert.Equal(t, "peer", r.Kind, "rank %d", rank)
					s.assertBlames(t, rank, r, s.Second, survivors[0]-1) // or rank 0, if that has gone
				}
			}
			continue
		}
		if survivors[0] != 0 {
			assert.Equal(t, "peer", o.Shrink.Kind, "Shrink on rank %d without rank 0", rank)
			continue
		}
		assert.Equal(t, survivors, o.Survivors, "rank %d", rank)
		assert.Equal(t, "ok", o.After.Kind, "rank %d after Shrink", rank)
	}
	if s.Fault == freeze && s.inProcess() {
		assert.True(t, victimNamed, "no timeout names the frozen rank")
	}
}

// assertBlames checks that r names some of the culprits, and no other rank.
func (s scenario) assertBlames(t *testing.T, rank int, r result, culprits ...int) {
	t.Helper()
	assert.NotEmpty(t, r.Peers, "rank %d", rank)
	assert.Subset(t, culprits, r.Peers, "rank %d", rank)
}
