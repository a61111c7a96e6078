package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// socketScope names what two processes must share to connect over an abstract socket and pass checkUser: the running
// kernel, the network namespace and the user. A part that cannot be read is left out.
func socketScope() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return fmt.Sprintf("/%s/%s/%d", strings.TrimSpace(string(boot)), namespace, os.Geteuid())
}

func listenLocal(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "unix", "@goccl-"+rand.Text())
}

// prepareToDial sets options that a connection can also do without. With SO_REUSEADDR, the port that it comes from stays
// free for a listener, also in TIME_WAIT: that may be rank 0's port, or one of GOCCL_PORTS.
func prepareToDial(fd uintptr, segment int) {
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if segment > 0 {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, segment)
	}
}

// checkUser refuses a local socket whose other end belongs to another user. Other connections pass.
func checkUser(conn net.Conn) error {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return nil
	}
	raw, err := local.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	if failed := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); failed != nil {
		return failed
	}
	if err != nil {
		return fmt.Errorf("asking who holds a local socket: %w", err)
	}
	if int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("%w: user %d, and this is user %d", errOtherUser, peer.Uid, os.Geteuid())
	}
	return nil
}

const hasLocalSockets = true
