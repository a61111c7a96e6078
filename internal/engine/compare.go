package engine

import (
	"context"

	"github.com/ccl/ccl/hal"
)

// These methods compare calls that some other library will carry out. They do not touch the buffers.

// Accord is what ranks learn while they compare a call.
type Accord struct {
	Unanimous bool // all of its ranks voted yes
	Longest   int  // in an uneven all-to-all, the bytes of the longest part between any two ranks
}

// Agree returns nil once all ranks have entered the same collective. Each casts a vote, on a matter of the caller's.
func (e *Engine) Agree(ctx context.Context, op *hal.Op, vote bool) (Accord, error) {
	sig := signatureOf(op)
	var err error
	if op.Kind == hal.AllToAllV {
		err = e.exchangeCounts(ctx, op, &sig, vote)
	} else {
		err = e.poll(ctx, &sig, op, vote)
	}
	return Accord{e.counts.poll.against == 0, int(e.counts.poll.longest)}, e.fail(err)
}

// Announce is Agree for sends and receives. Waiting for all of them could deadlock, as a peer may issue singly
// what this rank batches. So it returns once the first is matched, and reports whether more remain, for which
// Confirm must run while the messages move. Only a message that is alone at both its ends can be unanimous.
func (e *Engine) Announce(ctx context.Context, ops []hal.Op, vote bool) (a Accord, more bool, err error) {
	e.batch = batchState{compareOnly: true, untilMatch: len(ops) > 1, vote: vote && len(ops) == 1}
	e.announce(ops)
	err = e.flow(ctx, (*Engine).listen)
	return Accord{Unanimous: e.batch.vote && e.batch.seconded}, len(e.active) > 0, e.fail(err)
}

// Confirm finishes Announce.
func (e *Engine) Confirm(ctx context.Context) error {
	e.batch.untilMatch = false
	return e.fail(e.flow(ctx, (*Engine).listen))
}
