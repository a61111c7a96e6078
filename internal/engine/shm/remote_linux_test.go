package shm

import (
	"bytes"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestReaderTakesOnlyTheOwnersBytes(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer unix.Munmap(memory) //nolint:errcheck // not what is tested
	copy(memory, "the owner's bytes")
	require.NoError(t, unix.Mprotect(memory[page:], unix.PROT_NONE))
	owner, got := RemoteOf(unsafe.Pointer(&memory[0])), make([]byte, 7)

	var r Reader
	require.True(t, r.Read(got, owner, 4))
	assert.Equal(t, "owner's", string(got))
	assert.Zero(t, testing.AllocsPerRun(10, func() { r.Read(got, owner, 0) }))

	stranger, gone := owner, owner
	stranger.token++
	gone.pid = 1 << 30
	assert.False(t, r.Read(got, stranger, 0), "the id has passed to another process")
	assert.False(t, r.Read(got, gone, 0), "no process has the id")
	assert.False(t, r.Read(got, owner, page-3), "only a part can be read")

	clear(got)
	assert.False(t, new(Reader).Read(got, stranger, 0), "the id is of another namespace")
	assert.Equal(t, bytes.Repeat([]byte{0}, len(got)), got, "a stranger's bytes were read")
}

func TestNoReadIsTriedUnderSeccomp(t *testing.T) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the filter ends with the goroutine
		mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
		assert.NoError(t, err)
		assert.Equal(t, mode == 0, MayRead())

		allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
		assert.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		_, _, errno := unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&allow)))
		assert.Zero(t, errno)
		assert.False(t, MayRead())
	}()
	<-done
}
