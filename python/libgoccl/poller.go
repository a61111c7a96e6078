//go:build unix

package main

import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
)

// goccl_poller returns the epoll descriptor with which Go watches all its sockets, or -1 if it cannot be found.
//
//export goccl_poller
func goccl_poller() int64 {
	r, w, err := os.Pipe() // Go watches a pipe too, and nothing else knows of this one
	if err != nil {
		return -1
	}
	defer r.Close()
	defer w.Close()
	var stat syscall.Stat_t
	if syscall.Fstat(int(r.Fd()), &stat) != nil {
		return -1
	}
	entry := regexp.MustCompile(fmt.Sprintf(`(?m)^tfd: *%d .* ino:%x\b`, r.Fd(), stat.Ino))
	paths, _ := filepath.Glob("/proc/self/fdinfo/*") // the pattern is valid
	for _, path := range paths {
		if info, err := os.ReadFile(path); err == nil && entry.Match(info) {
			descriptor, _ := strconv.ParseInt(filepath.Base(path), 10, 64) // all the names are numbers
			return descriptor
		}
	}
	return -1
}
