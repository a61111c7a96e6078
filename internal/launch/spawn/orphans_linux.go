package spawn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// sweepIsComplete is true where a descendant that left its process group is found too.
const sweepIsComplete = true

func rankAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// adoptOrphans makes this process the parent of any descendant whose own parent ends.
func adoptOrphans() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
		return os.NewSyscallError("prctl", err)
	}
	return nil // an emulator may lack the call, and process groups then have to do
}

func signalChildren(sig syscall.Signal) {
	signalWhere(sig, func(parent, _ int) bool { return parent == os.Getpid() })
}

// killSession ends what a reaper that was itself killed has left in its session.
func killSession(id int) {
	for range 1000 {
		if signalWhere(syscall.SIGKILL, func(_, session int) bool { return session == id }) == 0 {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// signalWhere signals the processes that match, and returns how many of them were alive.
func signalWhere(sig syscall.Signal, match func(parent, session int) bool) (alive int) {
	entries, _ := os.ReadDir("/proc") // without it there are only the process groups
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue
		}
		var state string
		var parent, group, session int
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		if _, err := fmt.Sscan(string(afterName), &state, &parent, &group, &session); err != nil {
			continue
		}
		if match(parent, session) && syscall.Kill(pid, sig) == nil && state != "Z" {
			alive++
		}
	}
	return alive
}
