//go:build linux && netns

package jobtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The ranks see made-up files in place of those that describe their cgroup. No real cgroup is changed.
func TestContainerMemoryLimit(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"cgroup": "0::/\n", "mountinfo": fmt.Sprintf("30 22 0:26 / %s rw - cgroup2 cgroup2 rw\n", dir),
		"memory.max": fmt.Sprintln(64 << 20), "memory.swap.max": "0\n", "cpu.max": "50000 100000\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	const enter = `mount --bind "$1/cgroup" /proc/$$/cgroup && mount --bind "$1/mountinfo" /proc/$$/mountinfo && exec "$2"`
	j := join(t, spec{size: 2, prefix: func(int) []string { return []string{"unshare", "--mount", "sh", "-c", enter, "sh", dir} }})
	j[:1].must(order{Do: "alloc", N: 40 << 20})
	j[1:].send(order{Do: "alloc", N: 40 << 20})
	assert.Contains(t, j[1:].wait()[0].Text, "its cgroup allows 67108864")
	j.finish()
}

// This test runs itself again in the sandbox.
func TestContainerGVisor(t *testing.T) {
	t.Parallel()
	const inside = "JOBTEST_IN_GVISOR"
	if os.Getenv(inside) == "" {
		self, err := os.Executable()
		require.NoError(t, err)
		out, err := exec.CommandContext(t.Context(), "runsc", "--network=none", "--ignore-cgroups", "--root", t.TempDir(), "do",
			"env", inside+"=1", self, "-test.v", "-test.run", "^"+t.Name()+"$").CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Contains(t, string(out), "--- PASS: "+t.Name())
		return
	}
	// Some releases show each process another network namespace, so the ranks are told which host they are on.
	j := join(t, spec{size: 3, hosts: []int{0, 0, 1}})
	j.must(order{Do: "alloc", N: 1 << 20})
	j.finish()
	assert.Regexp(t, "using TCP.*fallocate", j[0].log())
}
