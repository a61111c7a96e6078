package cgroup

import (
	"io/fs"
	"syscall"
)

// inode tells cgroups apart. Their paths do not, since each container sees its own as the root.
func inode(info fs.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}
