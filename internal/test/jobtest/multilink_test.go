//go:build linux && netns

package jobtest

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	bothLinks = "GOCCL_SOCKET_IFNAME=eth"
	linkDown  = "a link is down"
	linkUp    = "a link is up again"
)

// newTwinCluster gives each host an eth1 too, on a bridge and a subnet of its own. Both links are slow enough to fail in
// the middle of a transfer.
func newTwinCluster(t *testing.T, hosts int) *cluster {
	c := newCluster(t, hosts)
	c.ip(c.fabric(), "link add name br1 up type bridge")
	for h := range hosts {
		c.ip(c.fabric(), "link add name twin%d up master br1 type veth peer name eth1 netns %s", h, c.host(h))
		c.ip(c.host(h), "link set dev eth1 up")
		c.ip(c.host(h), "address add 10.78.0.%d/24 dev eth1", h+1)
		for link := range 2 {
			c.in(c.host(h), "tc qdisc add dev eth%d root tbf rate 100mbit burst 128kb limit 1mb", link)
		}
	}
	return c
}

// sent returns how many bytes each of a host's links has sent.
func (c *cluster) sent(h int) (bytes [2]int) {
	for link := range bytes {
		var err error
		bytes[link], err = strconv.Atoi(strings.TrimSpace(c.in(c.host(h), "cat /sys/class/net/eth%d/statistics/tx_bytes", link)))
		require.NoError(c.t, err)
	}
	return bytes
}

// usesBothLinks makes a long call, of which each of host 0's links must carry a good part.
func (c *cluster) usesBothLinks(j job) {
	const bytes = 8 << 20
	before := c.sent(0)
	j.must(order{Do: "allreduce", N: bytes / 4})
	for link, after := range c.sent(0) {
		assert.Greater(c.t, after-before[link], bytes/5, "eth%d", link)
	}
}

// linkFaults each break one link of a host, and return what mends it.
var linkFaults = map[string]func(c *cluster, h, link int) (mend func()){
	"silent": func(c *cluster, h, link int) func() {
		port := fmt.Sprint([]string{"port", "twin"}[link], h)
		c.ip(c.fabric(), "link set dev %s nomaster", port)
		return func() { c.ip(c.fabric(), "link set dev %s master br%d", port, link) }
	},
	"down": func(c *cluster, h, link int) func() {
		c.ip(c.host(h), "link set dev eth%d down", link)
		return func() { c.ip(c.host(h), "link set dev eth%d up", link) }
	},
	"reset":   filtered("meta l4proto tcp " + reset),
	"one way": filtered("meta l4proto tcp drop"),
}

func filtered(rule string) func(c *cluster, h, link int) func() {
	return func(c *cluster, h, link int) func() {
		c.in(c.host(h), "nft add table ip f ; add chain ip f c { type filter hook input priority 0 ; } ; add rule ip f c iif eth%d %s", link, rule)
		return func() { c.in(c.host(h), "nft delete table ip f") }
	}
}

// Each link fails in turn, at a random point of a transfer. The first carries the links to rank 0.
func outliveEachLink(t *testing.T, fault string, env ...string) {
	t.Parallel()
	c := newTwinCluster(t, 3)
	j := join(t, c.spec([]int{0, 1, 2}, append(env, bothLinks, withHeartbeat)...))
	c.usesBothLinks(j)
	for _, link := range rand.Perm(2) {
		h, after := rand.IntN(c.hosts), rand.IntN(3<<20)
		t.Logf("eth%d of host %d fails after %d bytes", link, h, after)
		count := func(text string) int { return strings.Count(j[h].log(), text) }
		downs, before := count(linkDown), c.sent(h)
		j.send(order{Do: "allreduce", N: 2 << 20})
		c.await(func() bool {
			now := c.sent(h)
			return now[0]+now[1]-before[0]-before[1] > after
		})
		mend := linkFaults[fault](c, h, link)
		j.expect("ok")
		j.must(order{Do: "steps", N: 12}) // these make new connections too
		c.await(func() bool { return count(linkDown) > downs })
		time.Sleep(networkHeartbeat * 3 / 2)
		j.must(order{Do: "barrier"})
		mend()
		c.await(func() bool { return count(linkUp) == count(linkDown) })
	}
	j.finish()
}

func TestNetworkOneOfTwoLinksFails(t *testing.T) {
	t.Parallel()
	for fault := range linkFaults {
		t.Run(fault, func(t *testing.T) { outliveEachLink(t, fault) })
	}
	t.Run("unencrypted", func(t *testing.T) { outliveEachLink(t, "silent", "GOCCL_ENCRYPT=off") })
}

func TestNetworkBothLinksFail(t *testing.T) {
	t.Parallel()
	both := func(c *cluster) {
		linkFaults["silent"](c, 2, 0)
		linkFaults["silent"](c, 2, 1)
	}
	for name, fault := range map[string]struct {
		cause string
		apply func(c *cluster)
	}{
		"a host":    {"no heartbeat", both},
		"dropped":   {"gets no answer", func(c *cluster) { c.firewall(butRendezvous("drop")...) }},
		"reset":     {"broke|reset|refused", func(c *cluster) { c.firewall(butRendezvous(reset)...) }},
		"small MTU": {"MTU", func(c *cluster) { c.firewall("meta length > 1300 drop") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newTwinCluster(t, 3)
			j := join(t, c.spec([]int{0, 1, 2}, bothLinks, withHeartbeat))
			call := order{Do: "allreduce", N: 1 << 20}
			j.must(call)
			fault.apply(c)
			began := time.Now()
			j.send(call)
			for _, r := range j.wait() {
				assert.Equal(t, "peer", r.Kind)
				assert.Less(t, r.At.Sub(began), 2*networkHeartbeat)
				assert.Regexp(t, fault.cause, r.Text)
			}
			j.must(order{Do: "close"})
		})
	}
}

func TestNetworkBothLinksComeBack(t *testing.T) {
	t.Parallel()
	c := newTwinCluster(t, 2)
	j := join(t, c.spec([]int{0, 1}, bothLinks, withHeartbeat))
	j.must(order{Do: "barrier"})
	mends := []func(){linkFaults["silent"](c, 1, 0), linkFaults["silent"](c, 1, 1)}
	j.send(order{Do: "allreduce", N: 1 << 20})
	time.Sleep(networkHeartbeat / 2)
	for _, mend := range mends {
		mend()
	}
	j.expect("ok")
	j.finish()
}

func TestNetworkTwoLinksWithinARangeOfPorts(t *testing.T) {
	t.Parallel()
	c := newTwinCluster(t, 2)
	c.firewall("ct state established accept", "tcp dport { 29500, 40000-40001 } accept", "meta l4proto tcp drop")
	for h := range c.hosts { // an address that both have, as a bridge for containers does
		c.ip(c.host(h), "link add name eth9 up type bridge")
		c.ip(c.host(h), "address add 10.79.0.1/24 dev eth9")
	}
	j := join(t, c.spec([]int{0, 0, 1, 1}, bothLinks, "GOCCL_PORTS=40000-40001"))
	c.usesBothLinks(j)
	j.finish()
	for _, p := range j {
		assert.Empty(t, p.log())
	}
}

func TestNetworkASecondLinkThatNeverWorks(t *testing.T) {
	t.Parallel()
	c := newTwinCluster(t, 2)
	linkFaults["silent"](c, 1, 1)
	j := join(t, c.spec([]int{0, 1}, bothLinks, withHeartbeat))
	j.must(order{Do: "allreduce", N: 1 << 20})
	c.await(func() bool { return strings.Contains(j[1].log(), linkDown) })
	j.finish()
}

func TestNetworkAKilledRankIsNotTakenForALink(t *testing.T) {
	t.Parallel()
	c := newTwinCluster(t, 3)
	j := join(t, c.spec([]int{0, 1, 2}, bothLinks, "GOCCL_HEARTBEAT=10m"))
	j.must(order{Do: "steps", N: 10})
	j.send(endless)
	j[2].signal(syscall.SIGKILL)
	j[:2].expect("peer", 2)
	j[:2].shrink(0)
	j[:2].finish()
	assert.NotContains(t, j[0].log()+j[1].log(), linkDown)
}

// The sender's call and Close return while its last bytes are in a link that has failed.
func TestNetworkARankClosesWhileALinkFails(t *testing.T) {
	t.Parallel()
	c := newTwinCluster(t, 2)
	j := join(t, c.spec([]int{0, 1}, bothLinks, withHeartbeat))
	c.usesBothLinks(j)
	linkFaults["silent"](c, 1, 1)
	j.send(order{Do: "pattern", N: 200 << 10})
	j[:1].expect("ok")
	j[:1].must(order{Do: "close"})
	j[0].signal(syscall.SIGKILL)
	j[1:].expect("ok")
}
