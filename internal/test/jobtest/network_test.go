//go:build linux && netns

package jobtest

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	algos  = []string{"auto", "ordered", "ring", "halving-doubling", "tree", "bcube"}
	uneven = []int{0, 1, 0, 2, 1, 0, 3} // three, two, one and one ranks, out of order
)

func TestNetworkEveryAlgorithmOnUnevenHosts(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 4)
	for _, algo := range algos {
		t.Log(algo)
		j := join(t, c.spec(uneven, "GOCCL_ALGO="+algo))
		j.must(order{Do: "allreduce", N: 3<<19 + 1})
		j.must(order{Do: "steps", N: 30})
		assert.Positive(t, j[:1].must(order{Do: "usage"})[0].Usage.Mappings, "shared memory within a host")
		j.finish()
		assert.Empty(t, j[1].log())
	}
}

func TestNetworkWithDelay(t *testing.T) {
	t.Parallel()
	const delay = 5 * time.Millisecond
	c := newCluster(t, 4)
	c.delay(delay)
	for _, algo := range algos {
		t.Log(algo)
		j := join(t, c.spec(uneven, "GOCCL_ALGO="+algo, "GOCCL_TOKEN=secret"))
		j.must(order{Do: "barrier"})
		began := time.Now()
		assert.GreaterOrEqual(t, latest(j.must(order{Do: "barrier"})).Sub(began), 2*delay, "the links are not delayed")

		// Rank 0's last bytes are still on their way when its process ends.
		j.must(order{Do: "steps", N: 8})
		j.send(order{Do: "allreduce", N: 1 << 17})
		j.send(order{Do: "close"})
		j[:1].expect("ok")
		j[:1].expect("ok")
		j[0].signal(syscall.SIGKILL)
		j[1:].expect("ok")
		j[1:].expect("ok")
		assert.Empty(t, j[1].log())
	}
}

const networkHeartbeat = 4400 * time.Millisecond

var withHeartbeat = fmt.Sprint("GOCCL_HEARTBEAT=", networkHeartbeat)

func TestNetworkALinkThatDrops(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	j := join(t, c.spec([]int{0, 1, 1, 2}, withHeartbeat))
	j.must(order{Do: "steps", N: 10})
	j.send(endless)
	cut := time.Now()
	c.cut(2)
	found := latest(j[:3].expect("peer", 3)).Sub(cut)
	t.Log("found after", found)
	assert.Greater(t, found, networkHeartbeat)
	assert.Equal(t, "peer", j[3:].wait()[0].Kind)
	j[:3].shrink(0)
	j[:3].finish()
	j[3:].must(order{Do: "close"})
}

func TestNetworkALinkThatComesBack(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	for _, host := range []int{2, 0} {
		j := join(t, c.spec([]int{0, 1, 1, 2}, withHeartbeat))
		if host == 2 { // otherwise the data connections have yet to be made
			j.must(order{Do: "steps", N: 10})
		}
		c.cut(host)
		j.send(order{Do: "steps", N: 20})
		// TCP retransmits after about 3.4 s and then not before 6.6 s, which is later than a silent peer is given.
		time.Sleep(networkHeartbeat * 9 / 10)
		c.mend(host)
		j.expect("ok")
		time.Sleep(networkHeartbeat)
		j.finish()
	}
}

func TestNetworkARouteThatOnlyTwoRanksLack(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	j := join(t, c.spec([]int{0, 1, 2}, withHeartbeat))
	j.must(order{Do: "steps", N: 10})
	c.in(c.host(1), "nft add table ip f ; add chain ip f c { type filter hook input priority 0 ; } ; add rule ip f c ip saddr %s drop", address(2))
	j.send(endless)
	replies := j.wait()
	for _, r := range replies {
		assert.Equal(t, "peer", r.Kind, r.Text)
	}
	require.Contains(t, [][]int{{1}, {2}}, replies[0].Peers, "whichever the other reported first")
	j = j.without(replies[0].Peers...)
	j.shrink(0)
	j.finish()
}

func TestNetworkAKilledJobLeavesNothingInDevShm(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	j := join(t, c.spec([]int{0, 0, 1, 1}))
	j.must(order{Do: "steps", N: 20})
	j.send(endless)
	j[3].signal(syscall.SIGKILL)
	for _, p := range j[:3] {
		job{p}.expect("peer", 3)
	}
	for _, p := range j[:3] {
		p.signal(syscall.SIGKILL)
	}
	for h := range c.hosts {
		left, err := os.ReadDir(c.devShm(h))
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestNetworkEncryptionHidesTheData(t *testing.T) {
	t.Parallel()
	const readable, hidden = "packets [1-9]", "packets 0 "
	for setting, packets := range map[string]string{
		"GOCCL_ENCRYPT=": hidden, "GOCCL_TOKEN=secret": hidden, "GOCCL_ENCRYPT=off": readable, "GOCCL_INSECURE=on": readable,
	} {
		c := newCluster(t, 2)
		c.in(c.host(1), "nft add table ip f ; add chain ip f c { type filter hook input priority 0 ; } ; add rule ip f c @th,1600,64 0x%x counter",
			slices.Repeat([]byte{pattern}, 8))
		j := join(t, c.spec([]int{0, 1}, setting))
		j.must(order{Do: "pattern", N: 1 << 20})
		j.finish()
		assert.Regexp(t, packets, c.in(c.host(1), "nft list ruleset"), setting)
	}
}

// listeners returns the addresses on which a host listens for TCP.
func (c *cluster) listeners(h int) []string {
	var addrs []string
	for _, match := range regexp.MustCompile(`(?m)^LISTEN +\d+ +\d+ +(\S+):\d+`).FindAllStringSubmatch(c.in(c.host(h), "ss -Hltn"), -1) {
		addrs = append(addrs, match[1])
	}
	return addrs
}

func TestNetworkAMasterNameThatIsLoopbackOnItsOwnHostAndLateElsewhere(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.setNames(0, "127.0.1.1 master\n")
	s := c.spec([]int{0, 0, 1})
	s.master = "master"
	j := launch(t, s)
	j.send(order{Do: "init"})
	time.Sleep(500 * time.Millisecond)
	c.setNames(1, address(0)+" master\n")
	j.expect("ok")
	assert.Equal(t, []string{address(0), address(0)}, c.listeners(0))
	j.finish()
	assert.Empty(t, c.listeners(0))
}

func TestNetworkIPv6(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	for h := range c.hosts {
		c.ip(c.host(h), "-6 address flush dev eth0")
		c.ip(c.host(h), "address add fd77::%d/64 dev eth0 nodad", h+1)
		c.ip(c.host(h), "address add fe80::%d/64 dev eth0 nodad", h+1)
	}
	for _, master := range []string{"fd77::1", "[fd77::1]", "fe80::1%eth0"} {
		t.Log(master)
		s := c.spec([]int{0, 1, 1})
		s.master = master
		join(t, s).finish()
	}
}

func TestNetworkChoiceOfInterface(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.ip(c.host(0), "link add name fast0 type veth peer name fast0 netns %s", c.host(1))
	for h := range c.hosts {
		c.ip(c.host(h), "address add 10.78.0.%d/24 dev fast0", h+1)
		c.ip(c.host(h), "link set dev fast0 up")
	}
	for list, want := range map[string]string{"": address(1), "fast": "10.78.0.2", "^eth": "10.78.0.2"} {
		j := join(t, c.spec([]int{0, 1}, "GOCCL_SOCKET_IFNAME="+list))
		assert.Equal(t, []string{want}, c.listeners(1), list)
		j.finish()
	}

	j := launch(t, c.spec([]int{0, 1}, "GOCCL_SOCKET_IFNAME=lo"))
	j.send(order{Do: "init"})
	assert.Contains(t, j.expect("mismatch", 0, 1)[1].Text, "on loopback")

	s := c.spec([]int{0, 1})
	s.master = address(1)
	j = launch(t, s)[:1]
	j.send(order{Do: "init"})
	assert.Contains(t, j.expect("invalid")[0].Text, "an address of its own host")
}
