package transport

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/ccl/ccl/internal/kernel"
)

// Each write fills the next cell of a ring. A short one lies in the cell itself, which costs the reader one cache line.
// A longer one lies in a buffer, which then belongs to the reader. That rank uses it for its own next write, since its
// lines are in that core's cache by then, and gives buffers back only when it has too many.

const (
	lineSize = 64
	cells    = 16

	claimLimit = 4 << 10  // a buffer this short is fetched whole while its first frame is being read, and ready to be written
	leastPiece = 16 << 10 // a write is cut into several pieces, so that both ends copy at the same time
	streamFrom = 8 << 20  // the size of a read from which it is written past the cache, which it would only flush
)

type cell struct {
	word   atomic.Uint32 // its number in the top byte, and its length below
	inline [2*lineSize - 4]byte
}

const lengthBits = 24

// ring is what one rank writes for the other.
type ring struct {
	read     atomic.Uint32 // cells of the other ring that it has read, which it says a quarter of a ring at a time
	returned atomic.Uint32 // a bit for each buffer that it has given back
	_        [2*lineSize - 8]byte
	cells    [cells]cell
}

// RingHeader is the bytes before a ring's buffers.
const RingHeader = int(unsafe.Sizeof(ring{}))

type rings struct {
	in, out           *ring
	inCells, outCells []cell   // theirs; going through the pointers would load their first lines to check for nil
	buffers           [][]byte // of both rings
	wakePeer          func()

	owned         []uint8 // the buffers that this rank may write, the latest read last
	written, room uint32  // counts of cells, which wrap
	read          uint32
	unread        []byte // of the latest cell
	reading       int    // the buffer in which that is, or -1
	streaming     bool   // the current read is a long one

	_ [2 * lineSize]byte // keeps another goroutine rank's off these cache lines
}

// Rings returns the Conn to a rank that has the same memory, and of which exactly one is first. Each of the two parts is
// zeroed at first, and as long as RingHeader and a power of two from 1 KiB.
func Rings(memory [2][]byte, first bool, wakePeer func()) Conn {
	p := &rings{wakePeer: wakePeer, owned: make([]uint8, 0, 2*lineSize)}
	for i, part := range memory {
		r, data := (*ring)(unsafe.Pointer(&part[0])), part[RingHeader:]
		if mine := first == (i == 0); mine {
			p.out, p.outCells = r, r.cells[:]
		} else {
			p.in, p.inCells = r, r.cells[:]
		}
		size := max(len(data)/cells, min(len(data)/2, 4<<10))
		for ; len(data) > 0; data = data[size:] {
			if r == p.out {
				p.owned = append(p.owned, uint8(len(p.buffers)))
			}
			p.buffers = append(p.buffers, data[:size])
		}
	}
	return p
}

func (p *rings) Read(b []byte) (n int, err error) {
	if len(p.unread) == 0 {
		c := &p.inCells[p.read%cells]
		size := int(c.word.Load() ^ (p.read+1)<<lengthBits)
		switch {
		case size>>lengthBits != 0:
			return 0, nil
		case size <= len(c.inline):
			p.unread, p.reading = c.inline[:size], -1
		default:
			p.reading = int(c.inline[0])
			p.unread = p.buffers[p.reading][:size]
			for at := 0; at < size && size <= claimLimit; at += lineSize {
				kernel.Claim(unsafe.Pointer(&p.unread[at]))
			}
		}
	}
	if n = min(len(b), len(p.unread)); p.streaming || len(b) >= streamFrom {
		kernel.Stream(b[:n], p.unread[:n])
		p.streaming = n < len(b)
	} else {
		copy(b, p.unread)
	}
	if p.unread = p.unread[n:]; len(p.unread) == 0 {
		p.finishCell()
	}
	return n, nil
}

func (p *rings) finishCell() {
	p.read++
	tell := p.read%(cells/4) == 0
	if tell {
		p.out.read.Store(p.read)
	}
	if p.reading >= 0 {
		p.takeBack() // so that they count towards the surplus, or the peer could be left with none
		p.owned = append(p.owned, uint8(p.reading))
	}
	if keep := len(p.buffers) * 5 / 8; len(p.owned) > keep {
		var surplus uint32
		for _, buffer := range p.owned[:len(p.owned)-keep] {
			surplus |= 1 << buffer
		}
		p.owned, tell = append(p.owned[:0], p.owned[len(p.owned)-keep:]...), true
		p.out.returned.Or(surplus)
	}
	if tell {
		p.wakePeer()
	}
}

func (p *rings) Write(queue [][]byte) (int, error) {
	if p.room == 0 {
		if p.room = cells - (p.written - p.in.read.Load()); p.room == 0 {
			return 0, nil
		}
	}
	c, size := &p.outCells[p.written%cells], 0
	for i := 0; i < len(queue) && size < len(p.buffers[0]); i++ {
		size += len(queue[i])
	}
	to, buffer := c.inline[:], uint8(0)
	switch {
	case size <= len(to):
	case len(p.owned) > 0 || p.takeBack():
		last := len(p.owned) - 1
		buffer, p.owned = p.owned[last], p.owned[:last]
		to = p.buffers[buffer]
	case p.written-p.in.read.Load() >= cells/4: // the peer will return some, as it reads
		return 0, nil
	}
	// Otherwise the peer has put them all into writes that this rank may not read until its own is done.
	size = min(size, len(to), max(leastPiece, size/8&^(lineSize-1)))
	for i, n := 0, 0; n < size; i++ {
		n += copy(to[n:size], queue[i])
	}
	if size > len(c.inline) {
		c.inline[0] = buffer // last, as the reader is polling this line
	}
	p.written, p.room = p.written+1, p.room-1
	c.word.Store(p.written<<lengthBits | uint32(size))
	kernel.Claim(unsafe.Pointer(&p.outCells[p.written%cells])) // which arrives while this rank works
	p.wakePeer()
	return size, nil
}

// takeBack takes the buffers that the peer has returned, and reports whether there were any.
func (p *rings) takeBack() bool {
	if p.in.returned.Load() == 0 {
		return false
	}
	for set := p.in.returned.Swap(0); set != 0; set &= set - 1 {
		p.owned = append(p.owned, uint8(bits.TrailingZeros32(set)))
	}
	return true
}

// The peer always wakes this rank, and no memory is held between calls.

func (p *rings) Arm(_, _ []byte) {}
func (p *rings) Interrupt()      {}
