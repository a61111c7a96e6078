package tcpstate

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A Socket follows a connection. It holds no descriptor, so the connection ends when its owner closes it. The owner may
// move it to another descriptor, as the engine and Gloo do.
type Socket struct {
	fd    int // where it was last seen
	inode uint64
	history
	starved bool
}

// Follow returns nil if the system does not say enough about connections, as gVisor does not.
func Follow(conn *net.TCPConn) *Socket {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	s := new(Socket)
	var stat unix.Stat_t
	closed := raw.Control(func(fd uintptr) { s.fd, err = int(fd), unix.Fstat(int(fd), &stat) })
	if s.inode = stat.Ino; closed != nil || err != nil {
		return nil
	}
	if info := s.infoAt(s.fd); info == nil || info.Segs_in == 0 {
		return nil
	}
	s.sound.at = time.Now()
	return s
}

// infoAt returns nil unless fd is this socket.
func (s *Socket) infoAt(fd int) *unix.TCPInfo {
	var stat unix.Stat_t
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || unix.Fstat(fd, &stat) != nil || stat.Ino != s.inode {
		return nil
	}
	return info
}

// Look says how the connection has fared since the last Look.
func (s *Socket) Look(f *Finder) State {
	info := s.infoAt(s.fd)
	if info == nil {
		s.fd = f.find(s.inode)
		info = s.infoAt(s.fd)
	}
	if info == nil || info.State != unix.BPF_TCP_ESTABLISHED {
		return Closed
	}
	s.starved = info.Bytes_received == s.last.received
	return s.judge(sample{
		at: time.Now(), acked: info.Bytes_acked, resent: info.Bytes_retrans, received: info.Bytes_received, arrived: info.Segs_in,
		inFlight: info.Unacked > 0, queued: info.Notsent_bytes > 0, windowOpen: info.Snd_wnd > 0, probes: info.Probes,
	})
}

// Starved reports whether no data came between the last two Looks, and none waits to be read.
func (s *Socket) Starved() bool {
	unread, err := unix.IoctlGetInt(s.fd, unix.SIOCINQ)
	return s.starved && err == nil && unread == 0
}

// Shutdown ends the connection, so that its reader sees the end.
func (s *Socket) Shutdown() {
	fd, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0) // the owner may close its own at any time
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if s.infoAt(fd) != nil {
		_ = unix.Shutdown(fd, unix.SHUT_RDWR) // fails only if it has ended
	}
}

// A Finder finds sockets that have moved. It lists the process's descriptors once, so it serves one round of Looks.
type Finder struct{ descriptors map[string]int }

// find returns a descriptor of the socket, or -1.
func (f *Finder) find(inode uint64) int {
	if f.descriptors == nil {
		f.descriptors = map[string]int{}
		entries, _ := os.ReadDir("/proc/self/fd") // without them, only keep-alives guard a socket that has moved
		for _, entry := range entries {
			target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
			f.descriptors[target], _ = strconv.Atoi(entry.Name())
		}
	}
	if fd, found := f.descriptors[fmt.Sprintf("socket:[%d]", inode)]; found {
		return fd
	}
	return -1
}
