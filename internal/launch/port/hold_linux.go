package port

import (
	"sync"

	"golang.org/x/sys/unix"
)

func hold() (Reservation, bool) {
	if !canShare() {
		return Reservation{}, false
	}
	r, err := bind()
	return r, err == nil
}

// canShare reports whether a listener can have a port that is held, as an imitation of Linux might not allow.
var canShare = sync.OnceValue(func() bool {
	r, err := bind()
	if err != nil {
		return false
	}
	defer r.Release()
	_, err = try(r.Number)
	return err == nil
})

// bind holds a port with a socket that never listens, so a rank that comes early is refused as at any closed port.
func bind() (Reservation, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Reservation{}, err
	}
	release := sync.OnceFunc(func() { _ = unix.Close(fd) })
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	}
	var bound unix.Sockaddr
	if err == nil {
		bound, err = unix.Getsockname(fd)
	}
	if err != nil {
		release()
		return Reservation{}, err
	}
	return Reservation{Number: bound.(*unix.SockaddrInet4).Port, release: release}, nil
}
