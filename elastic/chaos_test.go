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
	"sync/atomic"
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

var networks atomic.Int32

// newNetwork makes the hosts, and has the crew start its workers on them.
func newNetwork(t *testing.T, c *crew) network {
	n := network{t, fmt.Sprint("elastic", os.Getpid(), "-", networks.Add(1))}
	c.env = append(c.env, "GOCCL_SOCKET_IFNAME=eth0")
	c.prefix = func(slot int) []string { return []string{"ip", "netns", "exec", n.host(hostOf[slot])} }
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

// cut makes the bridge drop a host's packets. Nobody is told.
func (n network) cut(h int)  { n.ip("-n %s link set dev port%d nomaster", n.name, h) }
func (n network) mend(h int) { n.ip("-n %s link set dev port%d master br0", n.name, h) }

func TestTheLargerSideOfAPartitionGoesOn(t *testing.T) {
	if !*partitions {
		t.Skip("it needs -partitions")
	}
	t.Parallel()
	c := newCrew(t, role{Min: 1, Max: 3, Pause: 10 * time.Millisecond}, "GOCCL_HEARTBEAT=3s")
	net := newNetwork(t, c)
	for _, slot := range []int{0, 3, 4} {
		c.start(slot)
	}
	slots := c.awaitSteps(3)
	net.cut(hostOf[slots[0]])
	assert.Equal(t, slots[1:], c.awaitSteps(2))
	net.mend(hostOf[slots[0]])
	assert.Equal(t, append(slots[1:], slots[0]), c.awaitSteps(3))
	c.finish()
}

// TestRandomEvents disturbs a job of four members and a spare with bursts of events that overlap. A burst is aimed at
// two slots, so that some process keeps the state. Slot 0 is never killed, so that a leak adds up there.
func TestRandomEvents(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	c := newCrew(t, role{Min: 2, Max: 4, Pause: 10 * time.Millisecond}, "GOCCL_HEARTBEAT="+heartbeat.String())
	var net network
	if *partitions {
		net = newNetwork(t, c)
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
			lasts := time.Duration(random.Int64N(int64(3 * *heartbeat)))
			mending.Go(func() {
				time.Sleep(lasts)
				mend()
			})
		}
		victims := random.Perm(len(hostOf))[:2]
		// Once the others may have been left out, the victims may be all that has the state.
		mayKill, used := true, map[string]bool{}
		first := func(what string, where int) bool { // in this burst; a second would change nothing
			name := fmt.Sprint(what, where)
			defer func() { used[name] = true }()
			return !used[name]
		}
		for range 1 + random.IntN(6) {
			slot := victims[random.IntN(2)]
			p, host := c.slots[slot], hostOf[slot]
			onlyVictims := host != 1 || hostOf[victims[0]] == hostOf[victims[1]]
			switch event := random.IntN(10); {
			case p == nil:
				note("joins")
				c.start(slot)
			case event < 4:
				if slot == 0 || !mayKill {
					continue
				}
				note("kills")
				c.kill(slot)
			case event < 6 && *partitions && onlyVictims && first("cut", host):
				note("partitions")
				mayKill = false
				net.cut(host)
				later(func() { net.mend(host) })
			case event < 8 && first("freeze", slot):
				note("freezes")
				assert.NoError(t, p.Process.Signal(syscall.SIGSTOP))
				later(func() { _ = p.Process.Signal(syscall.SIGCONT) }) // it may have been killed
			case event >= 8 && first("outage", 0):
				note("store outages")
				name := []string{"down", fmt.Sprint("down", slot)}[event%2]
				c.mark(name)
				later(func() { os.Remove(filepath.Join(c.role.Dir, name)) })
			}
			// The next comes while this one is being noticed, or dealt with, or later.
			time.Sleep(time.Duration(random.ExpFloat64() * float64(*heartbeat>>(1+random.IntN(6)))))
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
	t.Logf("seed %d: %v, in %d steps and %d groups; %d updates were made after a failed barrier",
		*seed, counts, len(c.groups), len(groups)-1, c.settled)
}
