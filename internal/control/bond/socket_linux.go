package bond

import (
	"net"

	"golang.org/x/sys/unix"
)

// limitUnsent has a write block while the kernel has half a chunk yet to send. So a path takes chunks at its link's pace,
// and an acknowledgement does not queue behind megabytes.
func limitUnsent(conn *net.TCPConn) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // without it the paths' speeds alone share out the chunks
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxChunk/2)
		})
	}
}
