//go:build unix

package launch

import (
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// inheritedSocket takes over a socket that the launcher left open. A child process can have the variable without the
// socket, and then the number may be one of its own descriptors, which must be left alone. Go marks those close-on-exec.
func inheritedSocket(fd int) (net.Conn, error) {
	flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	kind, kindErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if flagsErr != nil || kindErr != nil || flags&unix.FD_CLOEXEC != 0 || kind != unix.SOCK_STREAM {
		return nil, fmt.Errorf("descriptor %d is not an inherited socket", fd)
	}
	file := os.NewFile(uintptr(fd), "PMI_FD")
	defer file.Close()
	return net.FileConn(file)
}
