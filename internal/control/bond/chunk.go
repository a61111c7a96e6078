package bond

import (
	"encoding/binary"
	"sync"
	"time"
)

const (
	headerSize = 24
	// maxChunk makes a chunk and its header four whole TLS records.
	maxChunk = 64<<10 - headerSize
	// longChunk is the size from which a chunk may take any path, and tells that path's speed.
	longChunk = 16 << 10
	// window is how far the sender may be ahead of the peer's Read. The peer always has room for that, so it never stops
	// reading a path, and a path that is silent has failed.
	window = 8 << 20
)

// A header begins everything on a path. With a size of 0 it stands alone.
type header struct {
	size     int
	flags    byte
	received uint32 // chunks that have arrived on this path; it wraps
	offset   uint64 // of this chunk in the stream
	consumed uint64 // bytes of the other direction that have been read
}

const (
	flagAnswer = 1 << iota // acknowledge at once
	flagEnd                // the sender has closed, and all its bytes were acknowledged
)

func (h header) put(b []byte) {
	binary.LittleEndian.PutUint32(b, uint32(h.size)<<8|uint32(h.flags))
	binary.LittleEndian.PutUint32(b[4:], h.received)
	binary.LittleEndian.PutUint64(b[8:], h.offset)
	binary.LittleEndian.PutUint64(b[16:], h.consumed)
}

func headerOf(b []byte) header {
	le := binary.LittleEndian
	return header{int(le.Uint32(b) >> 8), b[0], le.Uint32(b[4:]), le.Uint64(b[8:]), le.Uint64(b[16:])}
}

// A chunk is a piece of the stream. It keeps its bounds when it is sent again, so its offset identifies it.
type chunk struct {
	frame   []byte // room for a header, and then the bytes
	offset  uint64
	written bool // a path's socket has taken it
	sentAt  time.Time
	pool    *sync.Pool
}

var (
	frameSizes = [...]int{256, 4 << 10, headerSize + maxChunk}
	pools      [len(frameSizes)]sync.Pool
)

func newChunk(offset uint64, size int) *chunk {
	class := 0
	for frameSizes[class] < headerSize+size {
		class++
	}
	k, _ := pools[class].Get().(*chunk)
	if k == nil {
		k = &chunk{frame: make([]byte, frameSizes[class]), pool: &pools[class]}
	}
	k.frame, k.offset, k.written = k.frame[:headerSize+size], offset, false
	return k
}

func (k *chunk) bytes() []byte { return k.frame[headerSize:] }
func (k *chunk) size() int     { return len(k.frame) - headerSize }
func (k *chunk) release()      { k.pool.Put(k) }
