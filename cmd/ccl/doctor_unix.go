//go:build unix

package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// openFileLimit returns how many files this process may have open, or 0 if that is not known.
func openFileLimit() uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return uint64(limit.Cur) //nolint:unconvert // it is signed on some systems
}

// reserveStdout sends what C libraries print to standard error from now on, and returns the true standard output.
func reserveStdout() *os.File {
	fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return os.Stdout
	}
	_ = unix.Dup2(unix.Stderr, unix.Stdout) // if it fails, they print where they did
	return os.NewFile(uintptr(fd), os.Stdout.Name())
}
