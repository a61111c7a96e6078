package shm

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const futexWait, futexWake = 0, 1

// Sleep blocks while word holds value, until Wake or the limit. It reports whether the limit passed.
func Sleep(word *atomic.Uint32, value uint32, limit time.Duration) (timedOut bool) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value),
		uintptr(unsafe.Pointer(&timeout)), 0, 0)
	return errno == unix.ETIMEDOUT
}

// Wake ends a Sleep on word, in any process.
func Wake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1)
}

// Yield lets another thread have this core, if one is waiting for it.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Cores returns the cores that this process may run on, one bit each, or nil if that is unknown.
func Cores() []byte {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	var mask []byte
	for core, left := 0, set.Count(); left > 0; core++ {
		if core%8 == 0 {
			mask = append(mask, 0)
		}
		if set.IsSet(core) {
			mask[core/8] |= 1 << (core % 8)
			left--
		}
	}
	return mask
}

// ChangeCore moves this thread to another of the cores that it may run on, if there is one, and leaves it as free
// to move as it was.
func ChangeCore() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	var core uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	others.Clear(int(core))
	if others.Count() > 0 && unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // a superset of what was just accepted
	}
}
