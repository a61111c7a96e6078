//go:build linux && netns

package jobtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A cluster is hosts, each a network namespace, whose eth0 lead to one bridge in a further namespace.
// No route leads out of it.
type cluster struct {
	t     testing.TB
	name  string
	dir   string
	hosts int
}

var clusters atomic.Int32

func newCluster(t testing.TB, hosts int) *cluster {
	c := &cluster{t: t, name: fmt.Sprintf("ccl%d-%d", os.Getpid(), clusters.Add(1)), dir: t.TempDir(), hosts: hosts}
	c.addNamespace(c.fabric())
	c.ip(c.fabric(), "link add name br0 up type bridge")
	c.write("resolv.conf", "nameserver 127.0.0.1\n") // where nothing answers
	for h := range hosts {
		c.addNamespace(c.host(h))
		c.ip(c.fabric(), "link add name port%d up master br0 type veth peer name eth0 netns %s", h, c.host(h))
		c.ip(c.host(h), "link set dev lo up")
		c.ip(c.host(h), "link set dev eth0 up")
		c.ip(c.host(h), "address add %s/24 dev eth0", address(h))
		c.setNames(h, "")
		require.NoError(t, os.Mkdir(c.devShm(h), 0o700))
	}
	return c
}

func address(host int) string { return fmt.Sprint("10.77.0.", host+1) }

func (c *cluster) fabric() string      { return c.name + "-fabric" }
func (c *cluster) host(h int) string   { return fmt.Sprint(c.name, "-host", h) }
func (c *cluster) devShm(h int) string { return filepath.Join(c.dir, fmt.Sprint("shm", h)) }

func (c *cluster) write(name, text string) {
	require.NoError(c.t, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o600))
}

// setNames sets a host's /etc/hosts.
func (c *cluster) setNames(h int, lines string) {
	c.write(fmt.Sprint("hosts", h), "127.0.0.1 localhost\n"+lines)
}

func (c *cluster) addNamespace(name string) {
	c.run("ip", "netns", "add", name)
	c.t.Cleanup(func() { c.run("ip", "netns", "delete", name) })
}

func (c *cluster) run(command ...string) string {
	c.t.Helper()
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput() //nolint:noctx // also runs in clean-ups
	require.NoError(c.t, err, "%v: %s", command, out)
	return string(out)
}

// in runs a command, whose words are separated by spaces, in a namespace.
func (c *cluster) in(namespace, format string, args ...any) string {
	c.t.Helper()
	return c.run(append([]string{"ip", "netns", "exec", namespace}, strings.Fields(fmt.Sprintf(format, args...))...)...)
}

func (c *cluster) ip(namespace, format string, args ...any) {
	c.t.Helper()
	c.in(namespace, "ip "+format, args...)
}

// spec places rank r on hosts[r], where it sees that host's own names and /dev/shm.
func (c *cluster) spec(hosts []int, env ...string) spec {
	const enter = `mount --bind "$1/hosts$2" /etc/hosts && mount --bind "$1/resolv.conf" /etc/resolv.conf &&
		mount --bind "$1/shm$2" /dev/shm && exec "$3"`
	return spec{size: len(hosts), env: env, master: address(hosts[0]), prefix: func(rank int) []string {
		return []string{"ip", "netns", "exec", c.host(hosts[rank]), "sh", "-c", enter, "sh", c.dir, fmt.Sprint(hosts[rank])}
	}}
}

// cut makes the bridge drop a host's packets. Nobody is told.
func (c *cluster) cut(h int)  { c.ip(c.fabric(), "link set dev port%d nomaster", h) }
func (c *cluster) mend(h int) { c.ip(c.fabric(), "link set dev port%d master br0", h) }

// shape limits each host's link, in both directions.
func (c *cluster) shape(bitsPerSecond int) {
	const bucket = "root tbf rate %d burst 4kb limit 8mb"
	for h := range c.hosts {
		c.in(c.host(h), "tc qdisc add dev eth0 "+bucket, bitsPerSecond)
		c.in(c.fabric(), "tc qdisc add dev port%d "+bucket, h, bitsPerSecond)
	}
}

// delay holds up each host's link, in both directions. It takes the packets through wirefilter, as not every kernel
// has netem.
func (c *cluster) delay(d time.Duration) {
	for h := range c.hosts {
		c.ip(c.fabric(), "link add name side%d up type bridge", h)
		c.ip(c.fabric(), "link set dev port%d master side%d", h, h)
		for tap, bridge := range map[string]string{fmt.Sprint("near", h): fmt.Sprint("side", h), fmt.Sprint("far", h): "br0"} {
			c.ip(c.fabric(), "tuntap add dev %s mode tap", tap)
			c.ip(c.fabric(), "link set dev %s up master %s", tap, bridge)
		}
		socket := filepath.Join(c.dir, fmt.Sprint("vde", h))
		c.background("vde_switch", "--hub", "--tap", fmt.Sprint("near", h), "--sock", socket)
		c.await(func() bool {
			_, err := os.Stat(filepath.Join(socket, "ctl"))
			return err == nil
		})
		c.background("wirefilter", "-v", fmt.Sprintf("%s:tap://far%d", socket, h), "-d", fmt.Sprint(d.Milliseconds()))
		c.await(func() bool { return strings.Contains(c.in(c.fabric(), "ip link show dev far%d", h), "LOWER_UP") })
	}
}

// background runs a program in the fabric until the test ends.
func (c *cluster) background(command ...string) {
	cmd := exec.CommandContext(c.t.Context(), "ip", append([]string{"netns", "exec", c.fabric()}, command...)...)
	_, err := cmd.StdinPipe() // it exits when that closes
	require.NoError(c.t, err)
	require.NoError(c.t, cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() })
}

func (c *cluster) await(condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "the condition never held")
	}
}
