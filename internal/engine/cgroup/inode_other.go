//go:build !linux

package cgroup

import "io/fs"

func inode(fs.FileInfo) uint64 { return 0 }
