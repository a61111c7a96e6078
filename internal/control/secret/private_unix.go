//go:build unix

package secret

import (
	"io/fs"
	"os"
	"syscall"
)

// private reports whether a file is this user's, and closed to others.
func private(info fs.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && info.Mode().Perm()&0o077 == 0
}
