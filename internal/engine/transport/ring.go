package transport

import (
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/internal/kernel"
)

// RingHeader is the bytes before a ring's cells. It holds the reader's count, on cache lines of its own.
const RingHeader = 128

// A cell begins with a word that holds its number and its length, so a short write costs the reader one cache line.
const (
	wordSize   = 4
	lengthBits = 24
	lineSize   = 64
	shortLimit = 2*lineSize - wordSize // more than this begins at the second line, where it is copied faster
)

// streamFrom is the size of a read from which it is written past the cache, which it would only flush.
const streamFrom = 8 << 20

// ring is one end of a byte stream in shared memory, with one writer and one reader. Its counts of cells wrap.
type ring struct {
	freed    *atomic.Uint32 // cells that the reader has finished with, which it says a quarter of the ring at a time
	cells    []byte
	count    uint32 // of cells; a power of two
	cellSize int
	at       uint32 // cells that this end has begun
}

func ringAt(b []byte) ring {
	r := ring{freed: (*atomic.Uint32)(unsafe.Pointer(&b[0])), cells: b[RingHeader:], count: 16}
	if len(r.cells) < 64<<10 {
		r.count = 4
	}
	r.cellSize = len(r.cells) / int(r.count)
	return r
}

// next returns the next cell, its word, and the number that the word has once the cell is written.
func (r *ring) next() (cell []byte, word *atomic.Uint32, number uint32) {
	cell = r.cells[int(r.at&(r.count-1))*r.cellSize:][:r.cellSize]
	return cell, (*atomic.Uint32)(unsafe.Pointer(&cell[0])), (r.at + 1) << lengthBits
}

// payload returns where a cell keeps size bytes, or as many of them as fit.
func payload(cell []byte, size int) []byte {
	if size <= shortLimit {
		return cell[wordSize:][:size]
	}
	return cell[lineSize:min(len(cell), lineSize+size)]
}

type rings struct {
	in, out   ring
	unread    []byte // of the latest cell
	streaming bool   // the current read is a long one
	room      uint32 // cells known to be free
	wakePeer  func()

	_ [2 * lineSize]byte // keeps another goroutine rank's off these cache lines
}

// Rings returns the Conn to a rank that has the same memory, with in and out exchanged. Each is zeroed at first, and
// as long as RingHeader and a power of two from 1 KiB.
func Rings(in, out []byte, wakePeer func()) Conn {
	return &rings{in: ringAt(in), out: ringAt(out), wakePeer: wakePeer}
}

func (p *rings) Read(b []byte) (n int, err error) {
	if len(p.unread) == 0 {
		cell, word, number := p.in.next()
		size := word.Load() ^ number
		if size>>lengthBits != 0 {
			return 0, nil
		}
		p.unread = payload(cell, int(size))
		p.in.at++
	}
	if n = min(len(b), len(p.unread)); p.streaming || len(b) >= streamFrom {
		kernel.Stream(b[:n], p.unread[:n])
		p.streaming = n < len(b)
	} else {
		copy(b, p.unread)
	}
	if p.unread = p.unread[n:]; len(p.unread) == 0 && p.in.at&(p.in.count/4-1) == 0 {
		p.in.freed.Store(p.in.at)
		p.wakePeer()
	}
	return n, nil
}

func (p *rings) Write(queue [][]byte) (int, error) {
	if p.room == 0 {
		if p.room = p.out.count - (p.out.at - p.out.freed.Load()); p.room == 0 {
			return 0, nil
		}
	}
	cell, word, number := p.out.next()
	size := 0
	for i := 0; i < len(queue) && size < len(cell); i++ {
		size += len(queue[i])
	}
	to := payload(cell, size)
	for i, n := 0, 0; n < len(to); i++ {
		n += copy(to[n:], queue[i])
	}
	word.Store(number | uint32(len(to)))
	p.out.at, p.room = p.out.at+1, p.room-1
	p.wakePeer()
	return len(to), nil
}

// The peer always wakes this rank, and no memory is held between calls.

func (p *rings) Arm(_, _ []byte) {}
func (p *rings) Interrupt()      {}
