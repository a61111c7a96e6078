package shm

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const minFileSize, maxFileSize = 1 << 30, 1 << 62

// File is an anonymous sparse file that the ranks of one host map. It disappears with its last user.
type File struct {
	fd   int
	size int64
	lock *os.File // set by markAlive
}

// unsupported adds errors.ErrUnsupported to the errors by which a sandbox or an old kernel refuses a call.
func unsupported(err error) error {
	for _, refusal := range []error{unix.ENOSYS, unix.EINVAL, unix.EPERM, unix.EACCES, unix.ENOENT} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		}
	}
	return err
}

// Create makes the largest File that this process may, none of it backed yet.
// Where the system allows none, the error wraps errors.ErrUnsupported.
func Create() (*File, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_FSIZE, &limit); err != nil {
		return nil, os.NewSyscallError("getrlimit", err)
	}
	size := int64(min(limit.Cur, maxFileSize))
	if size < minFileSize {
		return nil, fmt.Errorf("%w: the limit on file size (ulimit -f) is below %d bytes", errors.ErrUnsupported, minFileSize)
	}
	fd, err := unix.MemfdCreate("goccl", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, unsupported(os.NewSyscallError("memfd_create", err))
	}
	if err = unix.Ftruncate(fd, size); err == nil {
		// With its size fixed, no rank can pull the pages from under another's mapping.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sizing shared memory: %w", unsupported(err)), unix.Close(fd))
	}
	f := &File{fd: fd, size: size}
	// gVisor has such files but cannot return their pages, and offsets are never used twice.
	if err := f.discard(0, int64(os.Getpagesize())); err != nil {
		return nil, errors.Join(fmt.Errorf("shared memory could not be freed: %w", unsupported(err)), f.Close())
	}
	return f, nil
}

// Send passes f to the process at the other end of conn, or tells it that there is none.
func Send(conn *net.UnixConn, f *File) error {
	var rights []byte
	if f != nil {
		rights = unix.UnixRights(f.fd)
	}
	_, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil)
	return err
}

// Receive takes the file that Send passed. If there was none, the error wraps errors.ErrUnsupported.
func Receive(conn *net.UnixConn) (*File, error) {
	oob := make([]byte, unix.CmsgSpace(4))
	_, n, flags, _, err := conn.ReadMsgUnix(make([]byte, 1), oob)
	switch {
	case err != nil:
		return nil, err
	case n == 0 && flags&unix.MSG_CTRUNC == 0:
		return nil, fmt.Errorf("%w: the host's first rank has none", errors.ErrUnsupported)
	}
	messages, err := unix.ParseSocketControlMessage(oob[:n])
	var fds []int
	if err == nil && len(messages) == 1 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	if err != nil || len(fds) == 0 {
		return nil, errors.New("no descriptor arrived; the limit on open files (ulimit -n) may be too low")
	}
	for _, extra := range fds[1:] {
		_ = unix.Close(extra)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fds[0], &stat); err != nil {
		return nil, errors.Join(os.NewSyscallError("fstat", err), unix.Close(fds[0]))
	}
	return &File{fd: fds[0], size: stat.Size}, nil
}

// mmap maps size bytes from a page boundary.
func (f *File) mmap(offset int64, size int) ([]byte, error) {
	if offset < 0 || size <= 0 || int64(size) > f.size-offset {
		return nil, fmt.Errorf("%d bytes at %d are outside shared memory", size, offset)
	}
	b, err := unix.Mmap(f.fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return b, os.NewSyscallError("mmap", err)
}

// readAt fills b, without backing the pages that it reads.
func (f *File) readAt(b []byte, offset int64) error {
	_, err := unix.Pread(f.fd, b, offset)
	return os.NewSyscallError("pread", err)
}

// discard returns whole pages to the system. They read as zeros afterwards, in every mapping.
func (f *File) discard(offset, size int64) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size))
}

// markAlive locks the byte that stands for user, until Close or the end of the process. A frozen process keeps its
// lock, and unlike a process id, a lock means the same in every namespace. It reports whether others can see the lock.
func (f *File) markAlive(user int) (bool, error) {
	var err error
	// A lock belongs to an open file, and f.fd is the same open file in all processes.
	if f.lock, err = os.OpenFile(fmt.Sprint("/proc/self/fd/", f.fd), os.O_RDWR, 0); err == nil {
		err = unix.FcntlFlock(f.lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: int64(user), Len: 1})
	}
	if errors.Is(unsupported(err), errors.ErrUnsupported) {
		return false, nil
	}
	return err == nil && f.alive(user), err
}

// alive reports whether the lock of markAlive may still be held.
func (f *File) alive(user int) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(user), Len: 1}
	return unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// Close gives up the descriptors. Mappings stay valid.
func (f *File) Close() error {
	err := os.NewSyscallError("close", unix.Close(f.fd))
	if f.lock != nil {
		err = errors.Join(err, f.lock.Close())
	}
	return err
}

// zeroPrivate zeroes whole pages of mapPrivate, and returns them to the system.
func zeroPrivate(b []byte) {
	if unix.Madvise(b, unix.MADV_DONTNEED) != nil { // the pages are locked, as after mlockall
		clear(b)
	}
}

// HostMemory returns the host's bytes of RAM and of swap, or zeros if they are not known.
func HostMemory() (ram, swap uint64) {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0, 0
	}
	unit := uint64(info.Unit)
	return uint64(info.Totalram) * unit, uint64(info.Totalswap) * unit //nolint:unconvert // 32 bits on some systems
}
