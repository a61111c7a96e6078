package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRead(t *testing.T) {
	const (
		groups, mounts = "proc/self/cgroup", "proc/self/mountinfo"
		unified        = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
		unlimited      = "9223372036854771712\n"
		hostSwap       = 50
	)
	type limit struct {
		amount int64
		folder string
	}
	for name, c := range map[string]struct {
		files      map[string]string
		total, cpu limit
	}{
		"no cgroups": {},
		"version 2 without limits": {files: map[string]string{
			groups: "0::/a\n", mounts: unified, "cg/a/memory.max": "max\n", "cg/a/memory.swap.max": "0\n", "cg/a/cpu.max": "max 100000\n",
		}},
		"a container with its own namespace": {map[string]string{
			groups: "0::/\n", mounts: unified, "cg/memory.max": "1000\n", "cg/memory.swap.max": "0\n", "cg/cpu.max": "150000 100000\n",
		}, limit{1000, "cg"}, limit{1500, "cg"}},
		"limits on ancestors": {map[string]string{
			groups: "0::/job/step:0/task\n", mounts: unified,
			"cg/job/step:0/task/memory.max": "max\n", "cg/job/step:0/memory.max": "700\n", "cg/job/memory.max": "700\n",
			"cg/job/step:0/task/cpu.max": "400000 100000\n", "cg/job/step:0/cpu.max": "5000 10000\n",
		}, limit{700 + hostSwap, "cg/job"}, limit{500, "cg/job/step:0"}},
		"version 1, mounted from the container's own group": {map[string]string{
			groups: "5:cpuset:/\n4:memory:/docker/c1\n3:cpu,cpuacct:/docker/c1\n0::/\n",
			mounts: unified + "31 22 0:27 /docker/c1 /v\\0401/mem ro - cgroup cgroup rw,memory\n" +
				"32 22 0:28 /docker/c1 /cpu ro - cgroup cgroup rw,cpu,cpuacct\n33 22 0:29 / /set ro - cgroup cgroup rw,cpuset\n",
			"v 1/mem/memory.limit_in_bytes": "900\n", "v 1/mem/memory.memsw.limit_in_bytes": "920\n",
			"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n", "cg/memory.max": "1\n",
		}, limit{920, "v 1/mem"}, limit{2000, "cpu"}},
		"version 1 without limits": {files: map[string]string{
			groups: "4:memory,cpu:/\n", mounts: "31 22 0:27 / /cg ro - cgroup cgroup rw,memory,cpu\n",
			"cg/memory.limit_in_bytes": unlimited, "cg/cpu.cfs_quota_us": "-1\n", "cg/cpu.cfs_period_us": "100000\n",
		}},
		"a mount of another group": {files: map[string]string{
			groups: "0::/ab\n", mounts: "30 22 0:26 /a /cg rw - cgroup2 cgroup2 rw\n", "cg/memory.max": "1000\n",
		}},
		"outside the namespace": {files: map[string]string{groups: "0::/../b\n", mounts: unified, "cg/memory.max": "1000\n"}},
	} {
		root := t.TempDir()
		for file, text := range c.files {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, file), []byte(text), 0o600))
		}
		want := func(l limit) Limit {
			if l.amount == 0 {
				return Limit{}
			}
			info, err := os.Stat(filepath.Join(root, l.folder))
			require.NoError(t, err)
			require.NotZero(t, inode(info))
			return Limit{l.amount, inode(info)}
		}
		got := Read(os.DirFS(root))
		assert.Equal(t, want(c.total), got.Total(hostSwap), name)
		assert.Equal(t, want(c.cpu), got.Millicores, name)
	}
}
