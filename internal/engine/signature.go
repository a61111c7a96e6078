package engine

import (
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// signature is what ranks must agree on about one operation. It has no pointers, and lives in shared memory too.
type signature struct {
	seq    uint32
	kind   hal.Kind
	dtype  hal.DType
	reduce hal.ReduceOp
	view   viewKind // not compared: where the sender's input is
	peer   int32
	counts uint32 // see call.Fingerprint
	count  int64
}

func signatureOf(op *hal.Op) (s signature) {
	s.set(op)
	return s
}

func (s *signature) set(op *hal.Op) {
	s.seq, s.kind, s.dtype, s.reduce = op.Seq, op.Kind, op.DType, op.Reduce
	s.peer, s.counts, s.count = int32(op.Peer), call.Fingerprint(op), int64(op.Count)
}

// matches reports whether two ranks entered the same collective.
func (s *signature) matches(o *signature) bool {
	return s.seq == o.seq && s.kind == o.kind && s.reduce == o.reduce && s.peer == o.peer && s.sameData(o)
}

// sameData compares type, count and fingerprint. A rank that gave only zero Buffers agrees with any type.
func (s *signature) sameData(o *signature) bool {
	return s.count == o.count && s.counts == o.counts && (s.dtype == o.dtype || s.dtype == 0 || o.dtype == 0)
}

func (s *signature) op() hal.Op {
	return hal.Op{Kind: s.kind, DType: s.dtype, Reduce: s.reduce, Seq: s.seq, Peer: int(s.peer), Count: int(s.count)}
}

// Mismatch is the error when this rank and Peer entered different operations. It matches hal.ErrMismatch.
type Mismatch struct {
	Peer         int
	Mine, Theirs hal.Op // without buffers and counts
	Counts       bool   // nothing but the counts or the label differs
	Detail       string // which counts, if that is known
}

func mismatch(peer int, mine, theirs *signature) *Mismatch {
	m := &Mismatch{Peer: peer, Mine: mine.op(), Theirs: theirs.op()}
	rest := *theirs
	rest.counts = mine.counts
	m.Counts = mine.matches(&rest) || mine.kind.PointToPoint() && rest.kind.PointToPoint() && mine.sameData(&rest)
	return m
}

func (m *Mismatch) Error() string {
	if m.Detail != "" {
		return fmt.Sprintf("%v: %s", hal.ErrMismatch, m.Detail)
	}
	return fmt.Sprintf("%v: %v of %d %v here, and %v of %d %v on rank %d", hal.ErrMismatch,
		m.Mine.Kind, m.Mine.Count, m.Mine.DType, m.Theirs.Kind, m.Theirs.Count, m.Theirs.DType, m.Peer)
}

// Unwrap returns hal.ErrMismatch.
func (m *Mismatch) Unwrap() error { return hal.ErrMismatch }
