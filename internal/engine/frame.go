package engine

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
)

// frame is the one kind of header on a link. The length of what follows it comes from the signature.
type frame struct {
	purpose purpose
	more    bool // in a strict batch, another frameEnter of that batch follows, or else its frameMatched
	sig     signature
	ref     shm.Ref // if sig.view is viewRef; under viewInline its bytes are the data, and under viewRemote a shm.Remote
}

type purpose uint8

const (
	frameEnter    purpose = iota + 1 // the sender has entered this collective, send or receive
	frameData                        // the oldest message that both have entered follows
	frameTaken                       // the oldest message shown by reference has been copied
	frameMatched                     // all messages of the sender's batch are matched
	frameDeclined                    // the oldest message shown by reference is to be staged, and so are the next sig.count of its class
	frameResent                      // the oldest message that was declined follows
)

// frameSize leaves room in a cache line for the word of a ring's cell.
const frameSize = 60

func (f *frame) inline() []byte { return (*[inlineLimit]byte)(unsafe.Pointer(&f.ref))[:] }

func (f *frame) remote() *shm.Remote { return (*shm.Remote)(unsafe.Pointer(&f.ref)) }

var le = binary.LittleEndian

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

const signatureSize = 24

func (s *signature) put(b *[signatureSize]byte) {
	b[0], b[1], b[2], b[3] = byte(s.kind), byte(s.dtype), byte(s.reduce), byte(s.view)
	le.PutUint32(b[4:], s.seq)
	le.PutUint32(b[8:], uint32(s.peer))
	le.PutUint32(b[12:], s.counts)
	le.PutUint64(b[16:], uint64(s.count))
}

func (s *signature) appendTo(b []byte) []byte {
	var encoded [signatureSize]byte
	s.put(&encoded)
	return append(b, encoded[:]...)
}

func (f *frame) appendTo(to []byte) []byte {
	to = slices.Grow(to, frameSize)[:len(to)+frameSize]
	b := (*[frameSize]byte)(to[len(to)-frameSize:])
	le.PutUint32(b[:], uint32(f.purpose)|uint32(flag(f.more))<<8)
	f.sig.put((*[signatureSize]byte)(b[4:]))
	le.PutUint64(b[28:], uint64(f.ref.Block))
	le.PutUint64(b[36:], uint64(f.ref.BlockSize))
	le.PutUint64(b[44:], uint64(f.ref.Start))
	le.PutUint64(b[52:], uint64(f.ref.Size))
	return to
}

func (f *frame) decode(b *[frameSize]byte) {
	f.purpose, f.more = purpose(b[0]), b[1] != 0
	s := &f.sig
	s.kind, s.dtype, s.reduce, s.view = hal.Kind(b[4]), hal.DType(b[5]), hal.ReduceOp(b[6]), viewKind(b[7])
	s.seq, s.peer, s.counts, s.count = le.Uint32(b[8:]), int32(le.Uint32(b[12:])), le.Uint32(b[16:]), int64(le.Uint64(b[20:]))
	f.ref.Block, f.ref.BlockSize = int64(le.Uint64(b[28:])), int64(le.Uint64(b[36:]))
	f.ref.Start, f.ref.Size = int64(le.Uint64(b[44:])), int64(le.Uint64(b[52:]))
}

// send queues f.
func (l *link) send(f *frame) {
	l.frames = f.appendTo(l.frames)
	l.out.push(l.frames[len(l.frames)-frameSize:])
}
