//go:build linux

package jobtest

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// onEachPath runs test with the settings for four processes on shared memory, on TCP, and on both under TLS.
func onEachPath(t *testing.T, test func(t *testing.T, s spec), env ...string) {
	t.Parallel()
	paths := map[string]spec{"hosts": {hosts: []int{0, 1, 0, 1}, env: []string{"GOCCL_TOKEN=secret", "GOCCL_ENCRYPT=on"}}}
	if !testing.Short() {
		paths["shm"], paths["tcp"] = spec{}, spec{env: []string{"GOCCL_TRANSPORT=tcp"}}
	}
	for name, s := range paths {
		s.size, s.env = 4, append(s.env, env...)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

func TestAJobAndWhatItHolds(t *testing.T) {
	onEachPath(t, func(t *testing.T, s spec) {
		j := join(t, s)
		j.must(order{Do: "init", Hosts: s.hosts}) // again, on the same port
		j.must(order{Do: "allreduce", N: 1 << 16})
		for _, r := range j.must(order{Do: "usage"}) {
			assert.Positive(t, r.Usage.Files)
			assert.Equal(t, !slices.Contains(s.env, "GOCCL_TRANSPORT=tcp"), r.Usage.Mappings > 0, "shared memory")
		}
		j.finish()
		assert.Empty(t, j[0].log())
	})
}

func TestAKilledRankIsNamedWithinTwoSeconds(t *testing.T) {
	onEachPath(t, func(t *testing.T, s spec) {
		for _, victim := range []int{0, 2} {
			// A busy machine can hold up one attempt; a slow library holds up all.
			took := time.Hour
			for attempt := 0; attempt < 3 && took > 2*time.Second; attempt++ {
				j := join(t, s)
				j.must(order{Do: "barrier"})
				j.send(endless)
				time.Sleep(20 * time.Millisecond)
				killed := time.Now()
				j[victim].signal(syscall.SIGKILL)
				took = latest(j.without(victim).expect("peer", victim)).Sub(killed)
				j.without(victim).must(order{Do: "close"})
			}
			t.Logf("rank %d was named after %v", victim, took)
			assert.Less(t, took, 2*time.Second)
		}
	})
}

func TestSurvivorsShrinkAndGoOn(t *testing.T) {
	onEachPath(t, func(t *testing.T, s spec) {
		j := join(t, s)
		j[1].signal(syscall.SIGKILL)
		j = j.without(1)
		j.send(endless)
		j.expect("peer", 1)
		j.shrink(0)
		j.must(order{Do: "steps", N: 12})

		j[0].signal(syscall.SIGKILL)
		j = j.without(0)
		j.send(order{Do: "shrink"})
		j.expect("peer", 0)
		j.must(order{Do: "close"})
	})
}

func TestAFrozenRankIsFoundByHeartbeat(t *testing.T) {
	t.Parallel()
	const heartbeat = 2 * time.Second
	j := join(t, spec{size: 3, env: []string{fmt.Sprint("GOCCL_HEARTBEAT=", heartbeat)}})
	j.send(endless)
	frozen := time.Now()
	j[2].signal(syscall.SIGSTOP)
	for _, r := range j[:2].expect("peer", 2) {
		assert.Contains(t, r.Text, "no heartbeat")
		assert.Greater(t, r.At.Sub(frozen), heartbeat)
	}
	j[:2].shrink(0)
	j[:2].finish()

	j[2].signal(syscall.SIGCONT)
	assert.Equal(t, "peer", j[2:].wait()[0].Kind)
	j[2:].send(order{Do: "shrink"})
	j[2:].expect("peer", 0)
	j[2:].must(order{Do: "close"})
}

func TestAJobThatIsSuspendedAsAWholeLosesNothing(t *testing.T) {
	t.Parallel()
	j := join(t, spec{size: 3, env: []string{"GOCCL_HEARTBEAT=1500ms"}})
	j.send(order{Do: "steps", N: 50})
	for _, p := range j {
		p.signal(syscall.SIGSTOP)
	}
	time.Sleep(2500 * time.Millisecond)
	for _, p := range j {
		p.signal(syscall.SIGCONT)
	}
	j.expect("ok")
	j.finish()
}

func TestALateRankIsNamedWithWhatItLastDid(t *testing.T) {
	t.Parallel()
	j := join(t, spec{size: 3})
	j.must(order{Do: "barrier"})
	j[:1].send(order{Do: "allreduce", N: 8})
	j[1:2].send(order{Do: "allreduce", N: 8, Timeout: 2 * time.Second})
	late := j[1:2].expect("deadline", 2)[0]
	assert.Regexp(t, "rank 2 had not entered AllReduce.*rank 2 last called Barrier", late.Text)
	assert.Contains(t, j[1].log(), "slow call")
	j[:1].expect("peer", 2)

	j[:2].shrink(2 * time.Second) // waits for rank 2, which is alive, until the time is nearly up
	j[2:].send(order{Do: "shrink"})
	assert.Equal(t, "peer", j[2:].wait()[0].Kind)
	j[:2].finish()
}

func TestRankZeroMayCloseFirst(t *testing.T) {
	onEachPath(t, func(t *testing.T, s spec) {
		j := join(t, s)
		j.send(order{Do: "allreduce", N: 1 << 20})
		j[:1].send(order{Do: "close"})
		j.expect("ok")
		j[:1].expect("ok")
		j[0].signal(syscall.SIGKILL)

		j[1:2].send(order{Do: "swap", N: 1 << 16, Peer: 2})
		j[2:3].send(order{Do: "swap", N: 1 << 16, Peer: 1})
		j[1:3].expect("ok")

		j[2:3].send(order{Do: "barrier"})
		j[2:3].expect("peer", 0)
	})
}

func TestARankThatExitsAtOnceHasDoneItsPart(t *testing.T) {
	onEachPath(t, func(t *testing.T, s spec) {
		j := launch(t, s)
		j[:1].send(order{Do: "init", Hosts: s.hosts, Exit: true})
		j[1:].must(order{Do: "init", Hosts: s.hosts})

		j = join(t, s)
		j[:1].send(order{Do: "allreduce", N: 8, Exit: true})
		j[1:3].send(order{Do: "allreduce", N: 8})
		j[3:].send(order{Do: "allreduce", N: 9})
		for _, r := range j[1:].wait() {
			assert.Equal(t, "mismatch", r.Kind, r.Text)
		}
	}, "GOMAXPROCS=1")
}

func TestADeathIsFoundAfterRankZeroHasClosed(t *testing.T) {
	onEachPath(t, func(t *testing.T, s spec) {
		j := join(t, s)
		j[:1].must(order{Do: "close"})
		j[1:2].send(order{Do: "swap", N: 8, Peer: 3})
		j[3].signal(syscall.SIGKILL)
		j[1:2].expect("peer", 3)
		j[1:3].must(order{Do: "close"})
	})
}

// Files in /dev/shm would outlive kill -9. Other programs use that folder too, so the ranks' own maps are read.
func TestSharedMemoryHasNoNameToLeaveBehind(t *testing.T) {
	t.Parallel()
	j := join(t, spec{size: 3})
	j.must(order{Do: "steps", N: 20})
	for _, p := range j {
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.cmd.Process.Pid))
		require.NoError(t, err)
		shared := 0
		for line := range strings.Lines(string(maps)) {
			if strings.HasSuffix(strings.Fields(line)[1], "s") {
				shared++
				assert.Regexp(t, `/memfd:.*\(deleted\)`, line)
			}
		}
		assert.Positive(t, shared)
	}
}

func TestARankWithAnotherTokenStaysOut(t *testing.T) {
	t.Parallel()
	j := launch(t, spec{size: 3, prefix: func(rank int) []string { return []string{"env", fmt.Sprint("GOCCL_TOKEN=", rank == 2)} }})
	j.send(order{Do: "init", Timeout: 2 * time.Second})
	assert.Contains(t, j[2:].expect("mismatch", 0)[0].Text, "GOCCL_TOKEN differs")
	for _, r := range j[:2].expect("deadline", 2) {
		assert.Regexp(t, "missing rank 2.*GOCCL_TOKEN differs", r.Text)
	}
	j.must(order{Do: "close"})
}

var jobSizes = flag.String("ranks", "16", "the `sizes`, separated by commas, of TestManyProcessesJoin's jobs")

func TestManyProcessesJoin(t *testing.T) {
	for text := range strings.SplitSeq(*jobSizes, ",") {
		size, err := strconv.Atoi(text)
		require.NoError(t, err)
		t.Run(text, func(t *testing.T) {
			j := launch(t, spec{size: size, env: []string{"GOCCL_TOKEN=secret"}})
			before := j.must(order{Do: "usage"})
			began := time.Now()
			took := latest(j.must(order{Do: "init"})).Sub(began)
			var grown int
			for rank, r := range j.must(order{Do: "usage"}) {
				grown += r.Usage.KiB - before[rank].Usage.KiB
				if rank > 0 {
					assert.LessOrEqual(t, r.Usage.Files, 8, "the sockets of rank %d must not grow with the job", rank)
				}
			}
			t.Logf("%d processes joined in %v; Init took %d KiB a rank", size, took.Round(time.Millisecond), grown/size)
			j.must(order{Do: "allreduce", N: 1000})

			survivors := j.without(size / 2)
			survivors.send(order{Do: "barrier"})
			killed := time.Now()
			j[size/2].signal(syscall.SIGKILL)
			t.Logf("a killed rank was named by all after %v", latest(survivors.expect("peer", size/2)).Sub(killed).Round(time.Millisecond))
			survivors.must(order{Do: "close"})
		})
	}
}
