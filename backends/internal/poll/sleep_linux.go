package poll

import (
	"syscall"
	"time"
)

// sleep asks the kernel for short sleeps, because the timers of an idle Go program round up to a millisecond.
func sleep(d time.Duration) {
	if d >= time.Millisecond {
		time.Sleep(d)
		return
	}
	span := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&span, nil) // an interrupted sleep only polls sooner
}
