//go:build unix

package spawn

import (
	"errors"
	"maps"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const errBrokenPipe = syscall.EPIPE

// A family is the reaper's descendants. Each rank leads a process group.
type family struct {
	exits chan exit

	mu     sync.Mutex
	groups map[int]int // the rank of each group that has members, or -1 once the rank itself has ended
}

func newFamily(ranks int) (*family, error) {
	if err := adoptOrphans(); err != nil {
		return nil, err
	}
	f := &family{exits: make(chan exit, ranks), groups: map[int]int{}}
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	go func() {
		for range died {
			f.reap()
		}
	}()
	return f, nil
}

func (f *family) start(rank int, path string, args, env []string, files []*os.File) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	p, err := os.StartProcess(path, args, &os.ProcAttr{Env: env, Files: files, Sys: rankAttributes()})
	if err != nil {
		return err
	}
	f.groups[p.Pid] = rank
	return p.Release()
}

// reap collects the children that have ended, adopted ones too, and reports whether any descendant is left.
func (f *family) reap() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			// An empty group's number may be given to a stranger.
			maps.DeleteFunc(f.groups, func(group, rank int) bool { return rank < 0 && syscall.Kill(-group, 0) != nil })
			return err == nil || len(f.groups) > 0
		}
		if rank, ok := f.groups[pid]; ok && rank >= 0 {
			e := exitOf(status)
			e.rank, e.pid, f.groups[pid] = rank, pid, -1
			f.exits <- e
		}
	}
}

// signal sends sig to every rank's group.
func (f *family) signal(sig syscall.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for group := range f.groups {
		_ = syscall.Kill(-group, sig) // it may have just ended
		if ends(sig) {
			_ = syscall.Kill(-group, syscall.SIGCONT) // a stopped process cannot act on it
		}
	}
}

// wake continues the ranks that are stopped.
func (f *family) wake() { f.signal(syscall.SIGCONT) }

// killRemains kills what is left of the group of a rank that has ended, as that may still hold the rank's device.
func (f *family) killRemains(e exit) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.groups[e.pid] < 0 {
		_ = syscall.Kill(-e.pid, syscall.SIGKILL) // it may have just ended
	}
}

// sweep ends whatever the ranks left running. It first allows a moment for such as a tee to finish by itself.
func (f *family) sweep() {
	const poll = 5 * time.Millisecond
	send := func(sig syscall.Signal) {
		f.signal(sig)
		f.mu.Lock() // no child is reaped, so no number is reused
		defer f.mu.Unlock()
		signalChildren(sig)
	}
	within := func(limit time.Duration, meanwhile func()) bool {
		for start := time.Now(); f.reap(); time.Sleep(poll) {
			if time.Since(start) > limit {
				return false
			}
			meanwhile()
		}
		return true
	}
	if within(200*time.Millisecond, func() {}) {
		return
	}
	send(syscall.SIGTERM)
	if !within(500*time.Millisecond, func() {}) {
		// Each round orphans the next generation. The limit is for a process that is stuck in a driver.
		within(30*time.Second, func() { send(syscall.SIGKILL) })
	}
}
