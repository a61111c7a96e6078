//go:build linux || darwin

package engine

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// descriptor is a non-blocking socket, used beside its net.Conn. The Conn stays open for as long.
type descriptor int

func descriptorOf(conn net.Conn) descriptor {
	fd := descriptor(-1)
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(n uintptr) { fd = descriptor(n) }) // on failure, fd stays unusable
		}
	}
	return fd
}

func (fd descriptor) usable() bool { return fd >= 0 }

func (fd descriptor) read(b []byte) (int, error) {
	n, err := unix.Read(int(fd), b[:min(len(b), maxTransfer)])
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return ready(n, err)
}

func (fd descriptor) write(queue [][]byte) (int, error) {
	const maxBuffers = 8 // more would make Writev allocate
	n, size := 0, 0
	for n < min(len(queue), maxBuffers) && size+len(queue[n]) <= maxTransfer {
		size += len(queue[n])
		n++
	}
	if n <= 1 {
		return ready(unix.Write(int(fd), queue[0][:min(len(queue[0]), maxTransfer)]))
	}
	return ready(unix.Writev(int(fd), queue[:n]))
}

// maxTransfer bounds one system call, so that the other links get their turn.
const maxTransfer = 1 << 20

// ready turns "try again" into no progress.
func ready(n int, err error) (int, error) {
	switch err { //nolint:errorlint // a bare errno, on the hot path
	case nil:
		return n, nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, err
}
