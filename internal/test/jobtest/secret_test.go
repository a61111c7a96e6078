//go:build linux && netns

package jobtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withEach gives each rank one more variable.
func (s spec) withEach(variable func(rank int) string) spec {
	enter := s.prefix
	s.prefix = func(rank int) []string { return append([]string{"env", variable(rank)}, enter(rank)...) }
	return s
}

func TestNetworkHostsWithSeparateHomesNeedAToken(t *testing.T) {
	t.Parallel()
	c, hosts := newCluster(t, 2), []int{0, 0, 1}
	ownHome := func(rank int) string { return "HOME=" + filepath.Join(c.dir, fmt.Sprint("home", hosts[rank])) }
	j := launch(t, c.spec(hosts).withEach(ownHome)) // with no timeout
	j.send(order{Do: "init"})
	for _, r := range append(j[2:].expect("mismatch", 0), j[:2].expect("mismatch", 2)...) {
		assert.Contains(t, r.Text, "do not share a home folder")
		assert.Contains(t, r.Text, "export GOCCL_TOKEN_FILE=")
	}

	c.write("token", "secret\n")
	join(t, c.spec(hosts, "GOCCL_TOKEN_FILE="+filepath.Join(c.dir, "token")).withEach(ownHome)).finish()

	j = join(t, c.spec(hosts, "GOCCL_INSECURE=on").withEach(ownHome))
	j.finish()
	assert.Equal(t, 1, strings.Count(j[1].log(), "GOCCL_INSECURE is on"))
}

func TestNetworkOneHostNeedsNoHome(t *testing.T) {
	t.Parallel()
	c, home := newCluster(t, 1), t.TempDir()
	c.ip(c.host(0), "address add 10.77.0.200/24 dev eth0")
	c.setNames(0, "127.0.1.1 master\n")
	for _, master := range []string{address(0), "10.77.0.200", "master", "localhost", "::1"} {
		s := c.spec([]int{0, 0, 0}).withEach(func(rank int) string { return "HOME=" + []string{home, home, ""}[rank] })
		s.master = master
		join(t, s).finish()
	}
	written, err := os.ReadDir(home)
	require.NoError(t, err)
	assert.Empty(t, written)
}
