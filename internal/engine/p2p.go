package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/engine/shm"
)

// Each end of a message announces it with frameEnter, and both compare. Only then does data move: after a
// frameData, or by the receiver copying from the sender's buffer and answering frameTaken. So a link never
// carries bytes that its reader has no place for, and one waiting message cannot hold up another.
//
// Short data saves that trip by coming with its announcement: in the frame, or right after it. If its Recv is late, the
// reader keeps it. A call sends a peer at most earlyLimit bytes that way, and still ends only when they are matched.
//
// A strict batch moves its data just as early, and only the ends of the calls wait. A call goes on while the peer's
// batch has an announcement that it cannot match. A batch with several peers also sends each a frameMatched, which
// crosses the data and so adds no trip.

const earlyLimit = 64 << 10

var (
	errProtocol = errors.New("it sent a frame that makes no sense here")
	errAhead    = fmt.Errorf("it is more than %d messages ahead", call.MaxMessages)
)

// fifo is a queue that keeps its memory.
type fifo[T interface {
	*hal.Op | outgoing | declined | frame
}] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

// pop removes the first item, which stays where it is until the next push.
func (q *fifo[T]) pop() *T {
	item := &q.items[q.head]
	if q.head++; q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
	}
	return item
}

// outgoing is a send that has been announced.
type outgoing struct {
	op   *hal.Op
	view viewKind
}

// p2pState is the state of the messages on one link.
type p2pState struct {
	sends                  fifo[outgoing] // my unmatched sends
	recvOps                fifo[*hal.Op]  // and receives
	theirSends, theirRecvs fifo[frame]    // the peer's
	arriving               fifo[*hal.Op]  // matched receives that await frameData
	lent                   fifo[*hal.Op]  // matched sends that await frameTaken or frameDeclined
	early                  int            // bytes that this call has sent after their announcements
	kept                   []byte         // the peer's, whose receives were late
	taken                  int            // of kept
	more                   bool           // the peer's batch has another frameEnter or its frameMatched to send
	framed                 bool           // link.frame is being read

	direct   directPeer
	declined fifo[declined]      // matched receives that await frameResent
	resent   declined            // the one whose data is being read, if any
	unwanted map[sizeClass]int64 // how many more messages are not to be offered
}

// batchState is what the links of one batch have in common.
type batchState struct {
	strict          bool
	compareOnly     bool // no data moves
	vote, peerVoted bool // this rank's vote, and that of the peer of the last match
	unmatched       int
}

func (e *Engine) exchange(ctx context.Context, ops []hal.Op) error {
	e.batch = batchState{strict: e.cfg.StrictBatches}
	e.announce(ops)
	copyToSelf(ops, e.rank)
	err := e.progress(ctx, (*Engine).listen)
	if err == nil {
		e.host.unpublish()
	}
	return err
}

func (e *Engine) announce(ops []hal.Op) {
	for i := range ops {
		if ops[i].Peer != e.rank {
			e.link(ops[i].Peer).p2p.early = 0
			e.batch.unmatched++
		}
	}
	if e.batch.strict && len(e.active) > 1 {
		e.owed = append(e.owed[:0], e.active...)
	}
	left := e.batch.unmatched
	for i := range ops {
		op := &ops[i]
		if op.Peer == e.rank {
			continue
		}
		left--
		l, f := e.links[op.Peer], frame{purpose: frameEnter, more: e.batch.strict && (left > 0 || len(e.owed) > 0)}
		if f.sig.set(op); e.batch.vote {
			f.sig.view = viewVote
		}
		if op.Kind == hal.Recv {
			l.p2p.recvOps.push(op)
		} else {
			if !e.batch.compareOnly {
				f.sig.view = e.offer(l, op.Src, &f)
			}
			l.p2p.sends.push(outgoing{op, f.sig.view})
		}
		if l.send(&f); f.sig.view == viewFollows {
			l.out.push(op.Src.Bytes())
		}
	}
}

// offer chooses how src is to reach the peer, and puts what that needs in its announcement.
func (e *Engine) offer(l *link, src hal.Mem, f *frame) viewKind {
	if src.Size <= inlineLimit {
		copy(f.inline(), src.Bytes())
		return viewInline
	}
	if l.place >= 0 && src.Size >= refFrom {
		var ok bool
		if f.ref, ok = e.host.publish(src); ok {
			return viewRef
		}
		if l.offersDirect(src.Size) {
			*f.remote() = shm.RemoteOf(src.Ptr)
			return viewRemote
		}
	}
	if l.p2p.early+src.Size > earlyLimit {
		return viewNone
	}
	l.p2p.early += src.Size
	return viewFollows
}

// copyToSelf pairs the rank's messages to itself, which the caller has checked.
func copyToSelf(ops []hal.Op, rank int) {
	recv := 0
	for i := range ops {
		if ops[i].Kind == hal.Send && ops[i].Peer == rank {
			for ops[recv].Kind != hal.Recv || ops[recv].Peer != rank {
				recv++
			}
			copy(ops[recv].Dst.Bytes(), ops[i].Src.Bytes())
			recv++
		}
	}
}

// listen is the reader of a batch: it acts on the frame just read, and asks for another if one is due.
func (e *Engine) listen(ctx context.Context, l *link) error {
	t := &l.p2p
	if op := t.resent.op; op != nil {
		t.direct.choosers.of(hal.Recv, op.Dst.Size).record(false, op.Dst.Size, t.resent.since)
		t.resent.op = nil
	}
	if t.framed {
		t.framed = false
		var f frame
		f.decode(&l.frame)
		if err := l.take(ctx, &f); err != nil {
			return err
		}
	}
	if err := e.match(ctx, l); err != nil {
		return err
	}
	if e.batch.unmatched == 0 {
		for _, to := range e.owed {
			e.link(to.peer).send(&frame{purpose: frameMatched})
		}
		e.owed = e.owed[:0]
	}
	held := t.more || e.batch.strict && t.theirSends.len()+t.theirRecvs.len() > 0
	if l.in.empty() && (held || t.sends.len()+t.recvOps.len()+t.arriving.len()+t.lent.len()+t.declined.len() > 0) {
		t.framed = true
		l.in.push(l.frame[:])
	}
	return nil
}

func (l *link) take(ctx context.Context, f *frame) error {
	t := &l.p2p
	switch {
	case t.theirSends.len()+t.theirRecvs.len() > call.MaxMessages:
		return hal.Lost(ctx, l.peer, errAhead)
	case f.purpose == frameEnter && f.sig.kind == hal.Send:
		if t.more = f.more; f.sig.view == viewFollows {
			if t.recvOps.len() > 0 {
				f.sig.view = viewArriving
			} else if !l.keep(&f.sig) {
				return hal.Lost(ctx, l.peer, errProtocol)
			}
		}
		t.theirSends.push(*f)
	case f.purpose == frameEnter && f.sig.kind == hal.Recv:
		t.theirRecvs.push(*f)
		t.more = f.more
	case f.purpose == frameEnter && t.sends.len() > 0: // the peer went on to a collective
		mine := signatureOf(t.sends.pop().op)
		return mismatch(l.peer, &mine, &f.sig)
	case f.purpose == frameEnter && t.recvOps.len() > 0:
		mine := signatureOf(*t.recvOps.pop())
		return mismatch(l.peer, &mine, &f.sig)
	case f.purpose == frameData && t.arriving.len() > 0:
		l.in.push((*t.arriving.pop()).Dst.Bytes())
	case f.purpose == frameTaken && t.lent.len() > 0:
		t.lent.pop()
	case f.purpose == frameDeclined && t.lent.len() > 0:
		l.resend(f)
	case f.purpose == frameResent && t.declined.len() > 0:
		t.resent = *t.declined.pop()
		l.in.push(t.resent.op.Dst.Bytes())
	case f.purpose == frameMatched && t.more:
		t.more = false
	default:
		return hal.Lost(ctx, l.peer, errProtocol)
	}
	return nil
}

// keep reads the data that follows an announcement into the link's own memory, unless it is too long.
func (l *link) keep(sig *signature) bool {
	t := &l.p2p
	if t.taken == len(t.kept) {
		t.kept, t.taken = t.kept[:0], 0
	}
	from, size := len(t.kept), int(min(max(sig.count, 0), earlyLimit+1))*sig.dtype.Size()
	if from+size > earlyLimit {
		return false
	}
	t.kept = slices.Grow(t.kept, size)[:from+size]
	l.in.push(t.kept[from:])
	return true
}

// match starts the messages that both ends have announced.
func (e *Engine) match(ctx context.Context, l *link) error {
	t := &l.p2p
	for t.sends.len() > 0 && t.theirRecvs.len() > 0 {
		send, theirs := t.sends.pop(), t.theirRecvs.pop()
		e.batch.unmatched--
		e.batch.peerVoted = theirs.sig.view == viewVote
		var mine signature
		switch mine.set(send.op); {
		case !mine.sameData(&theirs.sig):
			return mismatch(l.peer, &mine, &theirs.sig)
		case send.view == viewRef || send.view == viewRemote:
			t.lent.push(send.op)
		case send.view == viewNone && !e.batch.compareOnly:
			l.send(&frame{purpose: frameData})
			l.out.push(send.op.Src.Bytes())
		}
	}
	for t.recvOps.len() > 0 && t.theirSends.len() > 0 {
		op, theirs := *t.recvOps.pop(), t.theirSends.pop()
		e.batch.unmatched--
		e.batch.peerVoted = theirs.sig.view == viewVote
		var mine signature
		switch mine.set(op); {
		case !mine.sameData(&theirs.sig):
			return mismatch(l.peer, &mine, &theirs.sig)
		case e.batch.compareOnly:
		case theirs.sig.view == viewInline && op.Dst.Size <= inlineLimit:
			copy(op.Dst.Bytes(), theirs.inline())
		case theirs.sig.view == viewArriving:
			l.in.push(op.Dst.Bytes())
		case theirs.sig.view == viewFollows:
			t.taken += copy(op.Dst.Bytes(), t.kept[t.taken:])
		case theirs.sig.view == viewRef:
			if err := e.fetch(ctx, l, op.Dst.Bytes(), theirs); err != nil {
				return err
			}
			l.send(&frame{purpose: frameTaken})
		case theirs.sig.view == viewRemote:
			if err := e.answerOffer(ctx, l, op, theirs); err != nil {
				return err
			}
		default:
			t.arriving.push(op)
		}
	}
	return nil
}

// fetch copies a message from the sender's own buffer.
func (e *Engine) fetch(ctx context.Context, l *link, dst []byte, f *frame) error {
	if l.place < 0 || e.host.process == nil && f.ref.Size != int64(len(dst)) {
		return hal.Lost(ctx, l.peer, errProtocol)
	}
	for from := 0; from < len(dst); from += readChunk {
		if err := e.host.beginRead(ctx); err != nil {
			return err
		}
		src, err := e.host.view(l.place, f.ref)
		if err != nil {
			return err
		}
		move(window(dst, from, readChunk), window(src, from, readChunk), len(dst) >= streamFrom)
		if err := e.host.endRead(ctx); err != nil {
			return err
		}
		e.host.views.Release()
	}
	return nil
}
