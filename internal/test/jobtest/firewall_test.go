//go:build linux && netns

package jobtest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// firewall gives each host these rules for the packets that come in.
func (c *cluster) firewall(rules ...string) {
	const chain = "nft add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; }"
	for h := range c.hosts {
		c.in(c.host(h), "%s", strings.Join(append([]string{chain}, rules...), " ; add rule inet wall in "))
	}
}

const (
	reset   = "tcp flags & rst == 0 reject with tcp reset"
	markNew = "tcp flags & syn == syn ct mark set 1"
)

// butRendezvous applies rules to all TCP but the links to rank 0.
func butRendezvous(rules ...string) []string {
	return append([]string{"meta l4proto != tcp accept", "tcp dport 29500 accept", "tcp sport 29500 accept"}, rules...)
}

// An obstacle is a fault of the network, in which every rank stays alive and can reach rank 0.
type obstacle struct {
	rules  []string
	early  bool   // it is there before the job
	merged bool   // the rules see packets as offloading has merged them
	cause  string // a pattern for every rank's error
}

var obstacles = map[string]obstacle{
	"refused":        {rules: butRendezvous(reset), early: true, cause: "is refused"},
	"prohibited":     {rules: butRendezvous("reject with icmpx admin-prohibited"), early: true, cause: "gets no answer"},
	"dropped":        {rules: butRendezvous("drop"), early: true, cause: "gets no answer"},
	"small MTU":      {rules: []string{"meta length > 1300 drop"}, early: true, cause: "MTU"},
	"reset later":    {rules: butRendezvous(reset), cause: "broke|reset|refused"},
	"dropped later":  {rules: butRendezvous("drop"), cause: "gets no answer"},
	"forgotten":      {rules: butRendezvous(markNew, "ct mark != 1 drop"), cause: "forgotten"},
	"all forgotten":  {rules: []string{markNew, "meta l4proto tcp ct mark != 1 drop"}, cause: "forgotten"},
	"MTU later":      {rules: []string{"meta length > 1300 drop"}, cause: "MTU"},
	"merged packets": {rules: []string{"meta length > 1500 drop"}, merged: true, cause: "MTU"},
}

// meet runs a job of three hosts into the obstacles of these names. Every rank must say in time what is wrong.
func meet(t *testing.T, backends, env []string, names ...string) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, c := obstacles[name], newCluster(t, 3)
			for h := 0; h < c.hosts && !o.merged; h++ {
				c.ip(c.host(h), "link set dev eth0 gso_max_segs 1")
			}
			j := launch(t, c.spec([]int{0, 1, 2}, append([]string{withHeartbeat, "GOCCL_TIMEOUT=30s"}, env...)...))
			start, call := order{Do: "init", Backends: backends}, order{Do: "allreduce", N: 1 << 20}
			if !o.early {
				j.must(start)
				j.must(call)
			}
			c.firewall(o.rules...)
			began := time.Now()
			var replies []reply
			if o.early {
				j.send(start)
				all := j
				for i, r := range all.wait() {
					if r.Kind != "ok" {
						j, replies = j.without(all[i].rank), append(replies, r)
					}
				}
			}
			j.send(call)
			for _, r := range append(replies, j.wait()...) {
				t.Log(r.At.Sub(began).Round(time.Millisecond), r.Text)
				assert.Equal(t, "peer", r.Kind)
				assert.Less(t, r.At.Sub(began), 2*networkHeartbeat)
				assert.Regexp(t, `at 10\.77\.0\.\d:\d+ .*firewall`, r.Text)
				assert.Regexp(t, o.cause, r.Text)
				assert.NotRegexp(t, "lost rank|was lost|exited|killed", r.Text)
			}
		})
	}
}

func TestNetworkObstacles(t *testing.T) {
	meet(t, nil, nil, "refused", "prohibited", "dropped", "small MTU", "reset later", "dropped later", "forgotten", "all forgotten",
		"MTU later", "merged packets")
}

func TestNetworkObstaclesWithoutEncryption(t *testing.T) {
	meet(t, nil, []string{"GOCCL_ENCRYPT=off"}, "small MTU", "reset later", "forgotten")
}

func TestNetworkObstaclesInAMixedJob(t *testing.T) {
	meet(t, []string{"fake", otherBackend, otherBackend}, nil, "refused", "dropped", "reset later", "dropped later", "forgotten", "MTU later")
}

func TestNetworkIdleConnectionsAreNotForgotten(t *testing.T) {
	t.Parallel()
	const memory = 5 * time.Second
	c := newCluster(t, 2)
	c.firewall("ct state invalid drop")
	for h := range c.hosts {
		c.setKernel(h, "net.netfilter.nf_conntrack_tcp_timeout_established", fmt.Sprint(memory.Seconds()))
		c.setKernel(h, "net.netfilter.nf_conntrack_tcp_loose", "0")
	}
	j := join(t, c.spec([]int{0, 1}))
	j.must(order{Do: "barrier"})
	time.Sleep(memory * 3 / 2)
	j.finish()
}

func TestNetworkARankThatIsLateToReadIsAwaited(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.setKernel(1, "net.ipv4.tcp_rmem", "4096 16384 16384")
	j := join(t, c.spec([]int{0, 1}, withHeartbeat))
	j.must(order{Do: "barrier"})
	call := order{Do: "allreduce", N: 60_000} // short enough to be sent before the peer has entered
	j[:1].send(call)
	time.Sleep(2 * networkHeartbeat)
	assert.Contains(t, c.in(c.host(0), "ss -Htno"), "persist", "the peer's window is not closed")
	j[1:].send(call)
	j.expect("ok")
	j.finish()
}

func TestNetworkALinkToRankZeroThatIsReset(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	j := join(t, c.spec([]int{0, 1}, withHeartbeat))
	c.firewall("tcp dport 29500 " + reset)
	j.send(endless)
	for _, r := range j.wait() {
		assert.Regexp(t, "both ranks are alive.* was reset.*firewall", r.Text)
	}
}

func TestNetworkOnlyARangeOfPortsIsOpen(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.firewall("ct state established accept", "tcp dport 40000-40003 accept", "meta l4proto tcp drop")
	for h := range c.hosts { // outgoing connections come from the range too
		c.setKernel(h, "net.ipv4.ip_local_port_range", "40000 40031")
	}
	// Without MASTER_PORT, rank 0's port is ccl's choice too.
	s := c.spec([]int{0, 0, 0, 1, 1}, "GOCCL_PORTS=40000-40003", "GOCCL_LAUNCHER=", "MASTER_PORT=", "WORLD_SIZE=", "PMI_SIZE=5")
	inner := s.prefix
	s.prefix = func(rank int) []string {
		return append([]string{"env", "-u", "RANK", fmt.Sprint("PMI_RANK=", rank)}, inner(rank)...)
	}
	j := join(t, s)
	ports := regexp.MustCompile(`(?m)^LISTEN +\d+ +\d+ +\S+:(\d+)`).FindAllStringSubmatch(c.in(c.host(0), "ss -Hltn"), -1)
	require.Len(t, ports, 3)
	for _, match := range ports {
		assert.Regexp(t, "^4000[0-3]$", match[1])
	}
	j.finish()

	j = launch(t, c.spec([]int{0, 0, 0}, "GOCCL_PORTS=40000-40001", "MASTER_PORT=40003"))
	j.send(order{Do: "init"})
	for _, r := range j.wait() {
		assert.Contains(t, r.Text, "no port is free in GOCCL_PORTS, 40000-40001")
	}
}

func (c *cluster) setKernel(h int, name, value string) {
	c.run("ip", "netns", "exec", c.host(h), "sysctl", name+"="+value)
}

func TestNetworkHostsThatKnowRankZeroByDifferentAddresses(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.ip(c.host(0), "address add 10.88.0.1/32 dev lo")
	c.setNames(0, "10.88.0.1 head\n")
	c.setNames(1, address(0)+" head\n")
	s := c.spec([]int{0, 0, 1}, "GOCCL_TIMEOUT=30s")
	s.master = "head"
	join(t, s).finish()
}

func TestNetworkRankZeroAloneIsGivenLocalhost(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	j := launch(t, c.spec([]int{0, 1}).withEach(func(rank int) string { return "MASTER_ADDR=" + []string{"localhost", address(0)}[rank] }))
	j.send(order{Do: "init", Timeout: 7 * time.Second})
	const hint = "which only its own host can reach"
	assert.Contains(t, j[:1].expect("deadline", 1)[0].Text, hint)
	assert.Contains(t, j[0].log(), hint)
	assert.Contains(t, j[1:].expect("deadline", 0)[0].Text, "MASTER_ADDR=localhost")
}

func TestNetworkAWaitingRankDoesNotTakeRankZerosPort(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.setKernel(0, "net.ipv4.ip_local_port_range", "29500 29507")
	j := launch(t, c.spec([]int{0, 0}))
	j[1:].send(order{Do: "init"})
	c.await(func() bool { return c.in(c.host(0), "ss -Htn state time-wait sport = 29500") != "" })
	j[:1].send(order{Do: "init"})
	j.expect("ok")
	j.finish()
}
