package bond

import (
	"net"
	"strings"

	"golang.org/x/sys/unix"
)

// tune readies a socket to be a path. The path works without either option, so errors do not matter.
func tune(conn *net.TCPConn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		// A write blocks while the kernel has half a chunk yet to send. So a path takes chunks at its link's pace,
		// and an acknowledgement does not queue behind megabytes.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxChunk/2)

		// BBR paces a path by what it has lately carried, which in turn decides what it is given. That leaves
		// a tenth of the links' time unused.
		if name, _ := unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION); strings.HasPrefix(name, "bbr") {
			_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic")
		}
	})
}
