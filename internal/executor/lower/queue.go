package lower

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// queue puts the library's calls, and the copies between them, in order on one stream. Calls gather into one batch
// until something has to follow them. The first error sticks, and turns every later step into nothing.
type queue struct {
	conn   hal.Conn
	device hal.Device // nil unless the Conn has streams

	ctx     context.Context // of the current call
	stream  hal.Stream
	pending []hal.Op
	ticket  hal.Ticket // of the last batch
	busy    bool       // that batch has not been waited for
	fresh   bool       // the current call has submitted a batch, so its stream is behind all earlier ones
	copied  bool       // a copy follows the last batch
	err     error
}

func (q *queue) begin(ctx context.Context, s hal.Stream) { q.ctx, q.stream, q.fresh = ctx, s, false }

func (q *queue) end() error {
	q.ctx = nil
	return q.err
}

func (q *queue) fail(err error) {
	if q.err == nil {
		q.err = err
	}
}

// issue adds op to the open batch. It must not depend on anything in that batch.
func (q *queue) issue(op hal.Op) { q.pending = append(q.pending, op) }

// flush ends the open batch, so that what follows runs after it.
func (q *queue) flush() {
	if len(q.pending) > 0 {
		q.submit()
	}
}

func (q *queue) submit() {
	if q.err == nil {
		q.ticket, q.err = q.conn.Submit(q.ctx, q.stream, q.pending)
		q.busy, q.fresh, q.copied = true, true, false
	}
	clear(q.pending)
	q.pending = q.pending[:0]
}

func (q *queue) pendingWork() bool { return len(q.pending) > 0 || q.copied }

// mark returns a Ticket that covers everything so far.
func (q *queue) mark() hal.Ticket {
	if q.pendingWork() || !q.fresh {
		q.submit()
	}
	return q.ticket
}

// await returns when the batch with ticket t is complete.
func (q *queue) await(t hal.Ticket) {
	if q.err == nil {
		q.err = q.conn.Wait(q.ctx, t)
	}
}

// finish returns when everything so far is complete.
func (q *queue) finish() {
	if q.pendingWork() {
		q.submit()
	}
	if q.busy {
		q.await(q.ticket)
		q.busy = false
	}
}

// copy copies between runs that the Conn can address, after everything so far.
func (q *queue) copy(dst, src hal.Mem) {
	if src.Size == 0 || call.Same(dst, src) {
		return
	}
	if q.device == nil {
		if q.finish(); q.err == nil {
			copy(dst.Bytes(), src.Bytes())
		}
		return
	}
	// An earlier call may still be using the scratch, on another stream. Even an empty batch waits for it.
	if len(q.pending) > 0 || q.busy && !q.fresh {
		q.submit()
	}
	if q.err == nil {
		q.err = q.device.Copy(q.stream, dst, src)
		q.copied = true
	}
}
