package transport

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

// descriptor is a non-blocking socket that has been taken from the runtime's poller, which would wake a thread
// for every packet. It is watched only while the rank sleeps.
type descriptor struct {
	fd    int
	epoll int // 0 if there is no descriptor
}

// poller wakes a rank when an armed descriptor is ready. It starts with the first.
type poller struct {
	once  sync.Once
	epoll int
}

func (p *poller) start(e *Endpoint) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(epoll, true) // cannot fail on a new descriptor; it has the runtime poll the file
	file := os.NewFile(uintptr(epoll), "epoll")
	raw, err := file.SyscallConn()
	if err != nil || file.SetDeadline(time.Time{}) != nil {
		_ = file.Close()
		return
	}
	p.epoll = epoll
	e.workers.Go(func() {
		var events [64]unix.EpollEvent
		_ = raw.Read(func(uintptr) bool { // ends when the file is closed
			for {
				if n, err := unix.EpollWait(epoll, events[:], 0); n > 0 {
					e.Wake()
				} else if err != unix.EINTR { //nolint:errorlint // a bare errno
					return false
				}
			}
		})
	})
	e.workers.Go(func() {
		<-e.ctx.Done()
		_ = file.Close()
	})
}

// adopt takes over conn and closes it, if it is plain TCP. Otherwise the result is not usable.
func (e *Endpoint) adopt(conn net.Conn) (d descriptor) {
	tcp, plain := conn.(*net.TCPConn)
	if !plain {
		return d
	}
	e.poller.once.Do(func() { e.poller.start(e) })
	raw, err := tcp.SyscallConn()
	if err != nil || e.poller.epoll == 0 {
		return d
	}
	if raw.Control(func(fd uintptr) { d.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }) != nil || err != nil {
		return d
	}
	if unix.EpollCtl(e.poller.epoll, unix.EPOLL_CTL_ADD, d.fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT}) != nil {
		d.close()
		return d
	}
	d.epoll = e.poller.epoll
	_ = conn.Close() // the copy keeps the connection
	return d
}

func (d descriptor) usable() bool { return d.epoll != 0 }

// arm has the rank woken once, when the socket can be read or written as asked.
func (d descriptor) arm(read, write bool) {
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT}
	if read {
		event.Events |= unix.EPOLLIN
	}
	if write {
		event.Events |= unix.EPOLLOUT
	}
	_ = unix.EpollCtl(d.epoll, unix.EPOLL_CTL_MOD, d.fd, &event) // if it fails, the sleep still ends
}

func (d descriptor) close() { _ = unix.Close(d.fd) }

func (d descriptor) read(b []byte) (int, error) {
	n, err := unix.Read(d.fd, b[:min(len(b), maxTransfer)])
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return ready(n, err)
}

func (d descriptor) write(queue [][]byte) (int, error) {
	const maxBuffers = 8 // more would make Writev allocate
	n, size := 0, 0
	for n < min(len(queue), maxBuffers) && size+len(queue[n]) <= maxTransfer {
		size += len(queue[n])
		n++
	}
	if n <= 1 {
		return ready(unix.Write(d.fd, queue[0][:min(len(queue[0]), maxTransfer)]))
	}
	return ready(unix.Writev(d.fd, queue[:n]))
}

// maxTransfer bounds one system call, so that the other links get their turn.
const maxTransfer = 1 << 20

// ready turns "try again" into no progress.
func ready(n int, err error) (int, error) {
	switch err {
	case nil:
		return n, nil
	case unix.EAGAIN, unix.EINTR: //nolint:errorlint // a bare errno, on the hot path
		return 0, nil
	case unix.ENOMEM, unix.ENOBUFS: //nolint:errorlint // likewise
		return 0, fmt.Errorf("%w: %w", hal.ErrUnavailable, err)
	}
	return 0, err
}
