package shm

import (
	"bytes"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// MayRead reports whether it is safe to try a Reader. A seccomp filter may kill the process for that system call, and
// nothing tells what a filter would do.
func MayRead() bool {
	status, _ := os.ReadFile("/proc/thread-self/status") // what cannot be known is not safe
	return bytes.Contains(status, []byte("\nSeccomp:\t0\n"))
}

// read is process_vm_readv, which needs the right to trace the owner. It takes no longer than a copy,
// so the scheduler is not told.
func (r *Remote) read(dst []byte, offset int) bool {
	var seen uint64
	const tokenSize = int(unsafe.Sizeof(seen))
	local := [2]unix.Iovec{{Base: unsafe.SliceData(dst)}, {Base: (*byte)(unsafe.Pointer(&seen))}}
	local[0].SetLen(len(dst))
	local[1].SetLen(tokenSize)
	remote := [2]unix.RemoteIovec{{Base: uintptr(r.addr) + uintptr(offset), Len: len(dst)}, {Base: uintptr(r.tokenAddr), Len: tokenSize}}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(r.pid),
		uintptr(unsafe.Pointer(&local)), uintptr(len(local)), uintptr(unsafe.Pointer(&remote)), uintptr(len(remote)), 0)
	return errno == 0 && int(n) == len(dst)+tokenSize && seen == r.token
}
