package shm

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// File is an anonymous sparse file that the ranks of one host map. It disappears with its last user.
type File struct{ fd int }

// Create makes a File of fileSize bytes, none of them backed yet.
func Create() (*File, error) {
	fd, err := unix.MemfdCreate("goccl", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	if err = unix.Ftruncate(fd, fileSize); err == nil {
		// With its size fixed, no rank can pull the pages from under another's mapping.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sizing shared memory: %w", err), unix.Close(fd))
	}
	return &File{fd}, nil
}

// Send passes the file to the process at the other end of conn.
func (f *File) Send(conn *net.UnixConn) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(f.fd), nil)
	return err
}

// Receive takes the file that Send passed.
func Receive(conn *net.UnixConn) (*File, error) {
	oob := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), oob)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(oob[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("no descriptor arrived")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return nil, errors.New("no descriptor arrived")
	}
	for _, extra := range fds[1:] {
		_ = unix.Close(extra)
	}
	return &File{fds[0]}, nil
}

// Map maps size bytes from a page boundary.
func (f *File) Map(offset int64, size int) ([]byte, error) {
	if offset < 0 || size <= 0 || int64(size) > fileSize-offset {
		return nil, fmt.Errorf("%d bytes at %d are outside shared memory", size, offset)
	}
	b, err := unix.Mmap(f.fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return b, os.NewSyscallError("mmap", err)
}

// Discard returns a range's pages to the system. It reads as zeros afterwards, in every mapping.
func (f *File) Discard(offset int64, size int) error {
	err := unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, pages(size))
	return os.NewSyscallError("fallocate", err)
}

// Close gives up the descriptor. Mappings stay valid.
func (f *File) Close() error { return os.NewSyscallError("close", unix.Close(f.fd)) }

// HostMemory returns the host's bytes of RAM and of swap, or zeros if they are not known.
func HostMemory() (ram, swap uint64) {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0, 0
	}
	unit := uint64(info.Unit)
	return uint64(info.Totalram) * unit, uint64(info.Totalswap) * unit //nolint:unconvert // 32 bits on some systems
}
