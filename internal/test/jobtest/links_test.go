//go:build linux && netns

package jobtest

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/tool/links"
)

const linkRate = 30_000_000 // bits a second

// ahead is a niceness that puts the ranks before whatever else the machine runs. A transfer takes 70 ms, and a rank that
// waits longer than that for a core would time the scheduler.
const ahead = -15

var fourHosts = []int{0, 1, 2, 3}

func shapedCluster(t *testing.T, hosts int) *cluster {
	c := newCluster(t, hosts)
	c.shape(linkRate)
	for h := range hosts {
		c.write(fmt.Sprint("name", h), fmt.Sprint("node", h))
	}
	return c
}

// slow cuts what leaves a device to a third.
func (c *cluster) slow(namespace, device string) {
	c.in(namespace, "tc qdisc replace dev %s root tbf rate %d burst 4kb limit 8mb", device, linkRate/3)
}

// slowRoute gives what host a sends to host b a slow wire of its own.
func (c *cluster) slowRoute(a, b int) {
	c.ip(c.host(a), "link add name to%d up type veth peer name from%d netns %s", b, a, c.host(b))
	c.ip(c.host(b), "link set dev from%d up", a)
	c.ip(c.host(a), "route add %s dev to%d src %s", address(b), b, address(a))
	c.in(c.host(b), "sysctl net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.from%d.rp_filter=0", a)
	c.slow(c.host(a), fmt.Sprint("to", b))
}

// runLinks runs the command with rank r on hosts[r], and returns rank 0's output. It may be called from any goroutine.
func (c *cluster) runLinks(hosts []int, niceness, status int, args ...string) string {
	const named = `cat "$0" >/proc/sys/kernel/hostname && exec "$@"`
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*patience)
	defer cancel()
	outputs := make([]strings.Builder, len(hosts))
	var ranks sync.WaitGroup
	for rank, h := range hosts {
		cmd := exec.CommandContext(ctx, "nice", slices.Concat([]string{
			"-n", fmt.Sprint(niceness), "ip", "netns", "exec", c.host(h),
			"unshare", "--uts", "sh", "-c", named, filepath.Join(c.dir, fmt.Sprint("name", h)),
			os.Getenv("CCL_COMMAND"), "links", "--bytes", "256K", // ci/netns builds it
		}, args)...)
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "GOCCL_TOKEN=secret", "MASTER_ADDR=" + address(hosts[0]), "MASTER_PORT=29500",
			fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", len(hosts)),
		}
		var stderr strings.Builder
		cmd.Stdout, cmd.Stderr = &outputs[rank], &stderr
		ranks.Go(func() {
			err := cmd.Run()
			assert.Equal(c.t, status, cmd.ProcessState.ExitCode(), "rank %d: %v\n%s%s", rank, err, &stderr, &outputs[rank])
		})
	}
	ranks.Wait()
	return outputs[0].String()
}

func TestNetworkLinksNamesWhatRunsAtAThird(t *testing.T) {
	t.Parallel()
	slowHost := func(c *cluster) {
		c.slow(c.host(2), "eth0")
		c.slow(c.fabric(), "port2")
	}
	for name, test := range map[string]struct {
		hosts   []int
		degrade func(*cluster)
		want    string
	}{
		"a host":           {fourHosts, slowHost, "host [node2] [2] both"},
		"a host of three":  {[]int{0, 1, 2}, slowHost, "host [node2] [2] both"},
		"what a host gets": {fourHosts, func(c *cluster) { c.slow(c.fabric(), "port0") }, "host [node0] [0] in"},
		"one direction":    {fourHosts, func(c *cluster) { c.slowRoute(3, 1) }, "link [node3 node1] [3 1] out"},
		"a pair":           {fourHosts, func(c *cluster) { c.slowRoute(1, 2); c.slowRoute(2, 1) }, "link [node1 node2] [1 2] both"},
		"uneven hosts":     {[]int{0, 1, 2, 0, 3}, func(c *cluster) { c.slow(c.host(0), "eth0") }, "host [node0] [0 3] out"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := shapedCluster(t, 4)
			test.degrade(c)
			var report links.Report
			require.NoError(t, json.Unmarshal([]byte(c.runLinks(test.hosts, ahead, 1, "--json")), &report))
			require.Len(t, report.Findings, 1)
			f := report.Findings[0]
			assert.Equal(t, test.want, fmt.Sprint(f.Kind, " ", f.Hosts, f.Ranks, " ", f.Direction))
			assert.InEpsilon(t, linkRate/3/8e9, f.Rate, 0.3)
		})
	}
}

// It is not parallel, since it loads the machine: with two busy threads for each core, and with five jobs at once.
func TestNetworkLinksRaisesNoAlarmInTwentyRuns(t *testing.T) {
	threads := 2 * runtime.GOMAXPROCS(0)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads + 1))
	var clusters []*cluster
	for range 5 {
		clusters = append(clusters, shapedCluster(t, 4))
	}
	var load, jobs sync.WaitGroup
	loaded, stop := context.WithCancel(t.Context())
	for range threads {
		load.Go(func() {
			for loaded.Err() == nil {
				continue
			}
		})
	}
	for _, c := range clusters {
		jobs.Go(func() {
			for range 4 {
				assert.Contains(t, c.runLinks(fourHosts, 0, 0), "\nOK: ")
			}
		})
	}
	jobs.Wait()
	stop()
	load.Wait()
}

func TestNetworkLinksKeepsAHostsNameAsText(t *testing.T) {
	t.Parallel()
	c := shapedCluster(t, 3)
	c.write("name1", "</text><a>&\x1b[2J%s")
	c.slow(c.host(1), "eth0")
	plot := filepath.Join(c.dir, "links.svg")
	const finding = `SLOW: host "</text><a>&\x1b[2J%s" sends slowly to other hosts`
	table := c.runLinks([]int{0, 1, 2}, ahead, 1, "--plot", plot)
	assert.Contains(t, table, finding)
	assert.NotContains(t, table, "\x1b")

	data, err := os.ReadFile(plot)
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(data, &svg))
	assert.Contains(t, strings.Join(svg.Texts, "\n"), finding)
}
