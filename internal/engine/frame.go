package engine

import (
	"encoding/binary"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
)

// frame is the one kind of header on a link. It never gives the length of what follows:
// the receiver knows that from its own arguments, once the signatures match.
type frame struct {
	purpose purpose
	more    bool // in a strict batch, another frameEnter of that batch follows, or else its frameMatched
	sig     signature
	ref     shm.Ref // if sig.view is viewRef
}

type purpose uint8

const (
	frameEnter   purpose = iota + 1 // the sender has entered this collective, send or receive
	frameData                       // the oldest message that both have entered follows
	frameTaken                      // the oldest message shown by reference has been copied
	frameMatched                    // all messages of the sender's batch are matched
)

const frameSize = 64

var le = binary.LittleEndian

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func (s *signature) appendTo(b []byte) []byte {
	b = append(b, byte(s.kind), byte(s.dtype), byte(s.reduce), byte(s.view))
	b = le.AppendUint32(le.AppendUint32(le.AppendUint32(b, s.seq), uint32(s.peer)), s.counts)
	return le.AppendUint64(b, uint64(s.count))
}

func (f *frame) appendTo(b []byte) []byte {
	b = f.sig.appendTo(append(b, byte(f.purpose), flag(f.more), 0, 0, 0, 0, 0, 0))
	for _, n := range [...]int64{f.ref.Block, f.ref.BlockSize, f.ref.Start, f.ref.Size} {
		b = le.AppendUint64(b, uint64(n))
	}
	return b
}

func decodeFrame(b *[frameSize]byte) frame {
	word := func(i int) int64 { return int64(le.Uint64(b[8*i:])) }
	return frame{
		purpose: purpose(b[0]), more: b[1] != 0,
		sig: signature{
			kind: hal.Kind(b[8]), dtype: hal.DType(b[9]), reduce: hal.ReduceOp(b[10]), view: viewKind(b[11]),
			seq: le.Uint32(b[12:]), peer: int32(le.Uint32(b[16:])), counts: le.Uint32(b[20:]), count: word(3),
		},
		ref: shm.Ref{Block: word(4), BlockSize: word(5), Start: word(6), Size: word(7)},
	}
}

// send queues f.
func (l *link) send(f frame) {
	l.frames = f.appendTo(l.frames)
	l.out.push(l.frames[len(l.frames)-frameSize:])
}
