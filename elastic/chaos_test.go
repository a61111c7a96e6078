//go:build unix

package elastic_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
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
	events     = flag.Int("events", 8, "in the random run")
	seed       = flag.Uint64("seed", 1, "of the random run")
	heartbeat  = flag.Duration("heartbeat", time.Second, "of the random run")
	partitions = flag.Bool("partitions", false, "also cut the network, which needs root and Linux")
)

// hostOf gives each slot's host, when there are partitions. Two share memory, and can be cut off together.
var hostOf = []int{0, 1, 1, 2, 3}

// A network is a namespace for each host, with links to a bridge in one more. No route leads out of it.
type network struct {
	t    *testing.T
	name string
}

func newNetwork(t *testing.T) network {
	n := network{t, fmt.Sprint("elastic", os.Getpid())}
	add := func(name string) {
		n.ip("netns add %s", name)
		t.Cleanup(func() { n.ip("netns delete %s", name) })
	}
	add(n.name)
	n.ip("-n %s link add name br0 up type bridge", n.name)
	for h := range slices.Max(hostOf) + 1 {
		add(n.host(h))
		n.ip("-n %s link add name port%d up master br0 type veth peer name eth0 netns %s", n.name, h, n.host(h))
		n.ip("-n %s link set dev lo up", n.host(h))
		n.ip("-n %s link set dev eth0 up", n.host(h))
		n.ip("-n %s address add 10.77.0.%d/24 dev eth0", n.host(h), h+1)
	}
	require.False(t, t.Failed())
	return n
}

func (n network) host(h int) string { return fmt.Sprint(n.name, "-host", h) }

func (n network) ip(format string, args ...any) {
	out, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...).CombinedOutput()
	assert.NoError(n.t, err, "%s", out)
}

// TestRandomEvents disturbs a job of four members and a spare with bursts of events that overlap. A burst is aimed at
// two slots, so that some process keeps the state. Slot 0 is never killed, so that a leak adds up there.
func TestRandomEvents(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	c := newCrew(t, role{Min: 2, Max: 4, Pause: 10 * time.Millisecond}, "GOCCL_HEARTBEAT="+heartbeat.String())
	var net network
	if *partitions {
		net = newNetwork(t)
		c.env = append(c.env, "GOCCL_SOCKET_IFNAME=eth0")
		c.prefix = func(slot int) []string { return []string{"ip", "netns", "exec", net.host(hostOf[slot])} }
	}
	for slot := range hostOf {
		c.start(slot)
	}

	counts, total := map[string]int{}, 0
	note := func(event string) { counts[event]++; total++ }
	for total < *events {
		c.awaitSteps(4)
		var mending sync.WaitGroup
		later := func(mend func()) {
			lasts := time.Duration(random.Int64N(int64(*heartbeat * 5 / 2)))
			mending.Go(func() {
				time.Sleep(lasts)
				mend()
			})
		}
		victims := random.Perm(len(hostOf))[:2]
		// Once the others may have been left out, the victims may be all that has the state.
		mayKill := true
		for range 2 + random.IntN(6) {
			slot := victims[random.IntN(2)]
			p, host := c.slots[slot], hostOf[slot]
			onlyVictims := host != 1 || hostOf[victims[0]] == hostOf[victims[1]]
			switch event := random.IntN(8); {
			case p == nil:
				note("joins")
				c.start(slot)
			case event < 3 && slot > 0 && mayKill:
				note("kills")
				c.kill(slot)
			case event < 5 && *partitions && onlyVictims:
				note("partitions")
				mayKill = false
				net.ip("-n %s link set dev port%d nomaster", net.name, host)
				later(func() { net.ip("-n %s link set dev port%d master br0", net.name, host) })
			case event < 6:
				note("freezes")
				assert.NoError(t, p.Process.Signal(syscall.SIGSTOP))
				later(func() { _ = p.Process.Signal(syscall.SIGCONT) }) // it may have been killed
			default:
				note("store outages")
				name := []string{"down", fmt.Sprint("down", slot)}[event%2]
				c.mark(name)
				later(func() { os.Remove(filepath.Join(c.role.Dir, name)) })
			}
			// Most events come while the last is being dealt with.
			time.Sleep(time.Duration(random.ExpFloat64() * float64(*heartbeat) / 16))
		}
		for _, slot := range victims {
			if c.slots[slot] == nil {
				note("joins")
				c.start(slot)
			}
		}
		mending.Wait()
	}
	c.awaitSteps(4)
	c.finish()
	groups, err := os.ReadDir(filepath.Join(c.role.Dir, "store"))
	require.NoError(t, err)
	t.Logf("seed %d: %v, in %d steps and %d groups", *seed, counts, len(c.groups), len(groups)-1)
}
