package transport

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

// descriptor is a non-blocking socket that has been taken from the runtime's poller, which would wake a thread
// for every packet. It is watched only while the rank sleeps.
type descriptor struct {
	fd     int
	epoll  int
	vector [16]unix.Iovec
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

// adopt takes over conn and closes it, if it is TCP. Otherwise it returns nil.
func (e *Endpoint) adopt(conn net.Conn) stream {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	d := new(descriptor)
	e.poller.once.Do(func() { e.poller.start(e) })
	raw, err := tcp.SyscallConn()
	if err != nil || e.poller.epoll == 0 {
		return nil
	}
	if raw.Control(func(fd uintptr) { d.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }) != nil || err != nil {
		return nil
	}
	if unix.EpollCtl(e.poller.epoll, unix.EPOLL_CTL_ADD, d.fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT}) != nil {
		d.close()
		return nil
	}
	// With little unsent in the kernel, a step's stream has left the link when the next step's begins. It only adds speed.
	_ = unix.SetsockoptInt(d.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxTransfer)
	d.epoll = e.poller.epoll
	_ = conn.Close() // the copy keeps the connection
	return d
}

func (d *descriptor) Arm(in, out []byte) {
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT}
	if in != nil {
		event.Events |= unix.EPOLLIN
	}
	if out != nil {
		event.Events |= unix.EPOLLOUT
	}
	_ = unix.EpollCtl(d.epoll, unix.EPOLL_CTL_MOD, d.fd, &event) // if it fails, the sleep still ends
}

func (*descriptor) Interrupt() {}

func (d *descriptor) close() { _ = unix.Close(d.fd) }

// The system calls below never block, so they are made without telling the scheduler, which would hand the rank's
// processor to another thread during each long one. The race detector learns only from the usual ones that a
// write comes before the read of its bytes.

func (d *descriptor) Read(b []byte) (n int, err error) {
	if b = b[:min(len(b), maxTransfer)]; raceDetector {
		n, err = unix.Read(d.fd, b)
	} else {
		n, err = outcome(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(d.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0))
	}
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return ready(n, err)
}

func (d *descriptor) Write(queue [][]byte) (int, error) {
	if raceDetector {
		return ready(unix.Write(d.fd, queue[0][:min(len(queue[0]), maxTransfer)]))
	}
	count := 0
	for room := maxTransfer; count < min(len(queue), len(d.vector)) && room > 0; count++ {
		size := min(len(queue[count]), room)
		d.vector[count].Base = unsafe.SliceData(queue[count])
		d.vector[count].SetLen(size)
		room -= size
	}
	message := unix.Msghdr{Iov: &d.vector[0]}
	message.SetIovlen(count)
	n, err := outcome(unix.RawSyscall(unix.SYS_SENDMSG, uintptr(d.fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL))
	clear(d.vector[:count])
	return ready(n, err)
}

func outcome(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// maxTransfer bounds one system call, with room for headers. The other links and the other direction get their turn, and
// the kernel's copy is still in a cache when it is read.
const maxTransfer = 260 << 10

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
