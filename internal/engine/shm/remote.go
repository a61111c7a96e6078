package shm

import (
	"math/rand/v2"
	"os"
	"unsafe"
)

// Remote tells another process of this host where any bytes of this one begin, so that it can have the kernel copy them.
// A process id may mean another process in the reader's namespace, or by the time it reads. So each read also fetches
// a random token, which only the owner has at that address.
type Remote struct {
	pid, addr        uint64
	tokenAddr, token uint64
}

var (
	token = rand.Uint64()
	pid   = os.Getpid()
)

// RemoteOf returns the Remote of memory that is not on a goroutine's stack, where it could move.
func RemoteOf(first unsafe.Pointer) Remote {
	return Remote{uint64(pid), uint64(uintptr(first)), uint64(uintptr(unsafe.Pointer(&token))), token}
}

// A Reader reads the memory of one other process. Its zero value is ready.
type Reader struct {
	found bool // the token has been seen, so the process id is the right one
}

// Read fills dst from offset bytes into src, and reports whether it could. If not, dst may have been written.
func (r *Reader) Read(dst []byte, src Remote, offset int) bool {
	r.found = (r.found || src.read(nil, 0)) && src.read(dst, offset)
	return r.found
}
