package transport

import (
	"sync/atomic"
	"unsafe"
)

// RingHeader is the bytes before a ring's data. Its two counts lie far enough apart not to be fetched together.
const RingHeader = 256

// ring is a byte stream in shared memory, with one writer and one reader. Its counts of bytes wrap.
type ring struct {
	written, read *atomic.Uint32
	data          []byte // its length is a power of two
}

func ringAt(b []byte) ring {
	return ring{(*atomic.Uint32)(unsafe.Pointer(&b[0])), (*atomic.Uint32)(unsafe.Pointer(&b[RingHeader/2])), b[RingHeader:]}
}

// span returns up to n contiguous bytes from position at.
func (r *ring) span(at, n uint32) []byte {
	rest := r.data[int(at)&(len(r.data)-1):]
	return rest[:min(int(n), len(rest))]
}

type rings struct {
	in, out  ring
	wakePeer func()
}

// Rings returns the Conn to a rank that has the same memory, with in and out exchanged. Each is zeroed at first, and
// as long as RingHeader and a power of two.
func Rings(in, out []byte, wakePeer func()) Conn { return &rings{ringAt(in), ringAt(out), wakePeer} }

// burst is the most that moves before the other end is told, so that both ends copy at the same time.
func (p *rings) burst() uint32 { return uint32(len(p.out.data) / 4) }

func (p *rings) Read(b []byte) (int, error) {
	at := p.in.read.Load()
	n := copy(b, p.in.span(at, min(p.in.written.Load()-at, p.burst())))
	if n > 0 {
		p.in.read.Store(at + uint32(n))
		p.wakePeer()
	}
	return n, nil
}

func (p *rings) Write(queue [][]byte) (int, error) {
	at := p.out.written.Load()
	room := p.out.span(at, min(uint32(len(p.out.data))-(at-p.out.read.Load()), p.burst()))
	n := 0
	for i := 0; i < len(queue) && n < len(room); i++ {
		n += copy(room[n:], queue[i])
	}
	if n > 0 {
		p.out.written.Store(at + uint32(n))
		p.wakePeer()
	}
	return n, nil
}

// The peer always wakes this rank, and no memory is held between calls.

func (p *rings) Arm(_, _ []byte) {}
func (p *rings) Interrupt()      {}
