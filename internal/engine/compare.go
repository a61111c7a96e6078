package engine

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/ccl/ccl/hal"
)

// These methods compare calls that some other library will carry out. They do not touch the buffers.

// Agreement is what ranks learn while they compare a call. All of its ranks learn the same.
type Agreement struct {
	Unanimous bool // all of its ranks voted yes
	Longest   int  // in an uneven all-to-all, the bytes of the longest part between any two ranks
	SameBatch bool // all ranks gave AgreeOnBatch the same collectives, and none is left to compare
}

// AgreeOnBatch returns nil once all ranks have entered the same collective ops[0]. Each casts a vote, on a matter of
// the caller's. Ranks may batch differently, so a difference in the rest of ops only clears SameBatch. So does an
// uneven all-to-all among the rest, as its counts take an exchange of their own.
func (e *Engine) AgreeOnBatch(ctx context.Context, ops []hal.Op, vote bool) (Agreement, error) {
	op, rest := &ops[0], e.hash(ops[1:])
	sig, mine := signatureOf(op), poll{against: 1, hash: rest, inverse: ^rest}
	if vote {
		mine.against = 0
	}
	var err error
	if op.Kind == hal.AllToAllV {
		err = e.exchangeCounts(ctx, op, &sig, mine)
	} else {
		err = e.poll(ctx, &sig, op, mine)
	}
	all := &e.counts.poll
	same := all.hash == ^all.inverse && !slices.ContainsFunc(ops[1:], func(op hal.Op) bool { return isUneven(op.Kind) })
	return Agreement{all.against == 0, int(all.longest), same}, e.fail(err)
}

// hash returns 64 bits of the SHA-256 of the signatures of ops, or 0 if there are none.
func (e *Engine) hash(ops []hal.Op) int64 {
	if len(ops) == 0 {
		return 0
	}
	e.hashed = e.hashed[:0]
	for i := range ops {
		sig := signatureOf(&ops[i])
		e.hashed = sig.appendTo(e.hashed)
	}
	sum := sha256.Sum256(e.hashed)
	return int64(le.Uint64(sum[:]))
}

// Announce is AgreeOnBatch for sends and receives. It follows the rule of Config.StrictBatches, whether or not that is set.
// Only a message that is alone at both its ends can be unanimous.
func (e *Engine) Announce(ctx context.Context, ops []hal.Op, vote bool) (Agreement, error) {
	e.batch = batchState{strict: true, compareOnly: true, vote: vote && len(ops) == 1}
	e.announce(ops)
	err := e.progress(ctx, (*Engine).listen)
	return Agreement{Unanimous: e.batch.vote && e.batch.peerVoted}, e.fail(err)
}
