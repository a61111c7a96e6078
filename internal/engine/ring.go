package engine

import (
	"sync/atomic"
	"unsafe"
)

// ring is a byte stream in shared memory, with one writer and one reader. Its counts of bytes wrap.
type ring struct {
	written, read *atomic.Uint32
	data          []byte // its length is a power of two
}

const ringHeader = 2 * line

func ringAt(b []byte) ring {
	return ring{(*atomic.Uint32)(unsafe.Pointer(&b[0])), (*atomic.Uint32)(unsafe.Pointer(&b[line])), b[ringHeader:]}
}

// span returns up to n contiguous bytes from position at.
func (r *ring) span(at, n uint32) []byte {
	return window(r.data, int(at)&(len(r.data)-1), int(n))
}

// ringPipe is the pipe to a rank on this host.
type ringPipe struct {
	in, out ring
	peer    *notifier
	me      int
}

func newRingPipe(h *host, place int) *ringPipe {
	return &ringPipe{ringAt(h.ring(place, h.me)), ringAt(h.ring(h.me, place)), &h.notifiers[place], h.me}
}

// burst is the most that moves before the other end is told, so that both ends copy at the same time.
func (p *ringPipe) burst() uint32 { return uint32(len(p.out.data) / 4) }

func (p *ringPipe) read(b []byte) (int, error) {
	at := p.in.read.Load()
	n := copy(b, p.in.span(at, min(p.in.written.Load()-at, p.burst())))
	if n > 0 {
		p.in.read.Store(at + uint32(n))
		p.peer.notify(p.me)
	}
	return n, nil
}

func (p *ringPipe) write(queue [][]byte) (int, error) {
	at := p.out.written.Load()
	room := p.out.span(at, min(uint32(len(p.out.data))-(at-p.out.read.Load()), p.burst()))
	n := 0
	for i := 0; i < len(queue) && n < len(room); i++ {
		n += copy(room[n:], queue[i])
	}
	if n > 0 {
		p.out.written.Store(at + uint32(n))
		p.peer.notify(p.me)
	}
	return n, nil
}

// The peer always notifies, and no memory is held between calls.

func (p *ringPipe) arm(_, _ []byte) {}
func (p *ringPipe) interrupt()      {}
