package ddpgomlx

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"iter"
	"slices"

	"github.com/gomlx/gomlx/ml/train"

	"github.com/ccl/ccl/ddp"
)

// Shard returns this rank's rows of each of ds's batches, so that the ranks together train on what one process would.
// The samples lie along the first axis of every tensor that is not a scalar. A rank that gets no row is lent one, which
// does not count.
//
// Reading from it is a collective. Where the ranks' batches differ, as when each shuffles in its own way, all divide
// rank 0's, which costs sending it. So leave Shard out if each rank has data of its own.
//
// Each batch must be trained on before the next is read, or the dataset fails with [ccl.ErrInvalid]: put a
// dataset.Buffer inside it, and evaluate with [Optimizer.Eval].
//
// Every rank still reads all the data. Where that is too slow, use [Optimizer.Sample].
func (o *Optimizer) Shard(ds train.Dataset) train.Dataset {
	return dealer{o, ds.Name(), o.shares(ds)}
}

// shares is a collective that yields this rank's part of each of ds's batches.
func (o *Optimizer) shares(ds train.Dataset) iter.Seq2[share, error] {
	return func(yield func(share, error) bool) {
		for batch, err := range ds.Iter() {
			var s share
			if err != nil {
				err = o.Stop(err)
			} else {
				s, err = o.divide(batch)
			}
			if !yield(s, err) || err != nil {
				return
			}
		}
		if _, err := o.meet(pastTheEnd, facts{}); err != nil {
			yield(share{}, o.abandon(err))
		}
	}
}

func (o *Optimizer) divide(batch train.Batch) (share, error) {
	whole, err := consume(batch)
	if err != nil {
		return share{}, o.Stop(err)
	}
	if whole, err = o.agreeOn(whole, batch.Spec); err != nil {
		return share{}, o.abandon(err)
	}
	// The first ranks get the larger parts, so rank 0, whose running averages all keep, is never lent a row.
	rank, each, extra := o.comm.Rank(), whole.Rows/o.comm.Size(), whole.Rows%o.comm.Size()
	from, to := rank*each+min(rank, extra), (rank+1)*each+min(rank+1, extra)
	s := share{rows: to - from}
	if s.rows == 0 {
		from, to = 0, 1
	}
	if s.batch, err = whole.cut(from, to, batch.Spec); err != nil {
		return share{}, o.Stop(err)
	}
	return s, nil
}

// agreeOn returns rank 0's batch.
func (o *Optimizer) agreeOn(mine wholeBatch, spec any) (wholeBatch, error) {
	if o.comm.Size() == 1 {
		return mine, nil
	}
	if rank, err := o.firstToDiffer(mine.checksum()); err != nil || rank < 0 {
		return mine, err
	}
	// Specs are compared only now, since equal ones may print different addresses.
	if rank, err := o.firstToDiffer(digest(fmt.Append(nil, spec))); err != nil {
		return mine, err
	} else if rank >= 0 {
		return mine, mismatch("ranks 0 and %d have read different batches, and with different specs, which cannot be sent; "+
			"shuffle alike on all ranks", rank)
	}
	var message bytes.Buffer
	if o.comm.Rank() == 0 {
		if err := gob.NewEncoder(&message).Encode(mine); err != nil {
			o.comm.Abort(err)
			return mine, err
		}
	}
	received, err := ddp.BroadcastBytes(o.ctx, o.comm, message.Bytes(), 0)
	if err != nil || o.comm.Rank() == 0 {
		return mine, err
	}
	var first wholeBatch
	err = gob.NewDecoder(bytes.NewReader(received)).Decode(&first)
	return first, err
}

// firstToDiffer returns the lowest rank whose checksum is not rank 0's, or -1.
func (o *Optimizer) firstToDiffer(checksum int64) (int, error) {
	all, err := o.meet(reading, facts{checksum})
	return slices.IndexFunc(all, func(f facts) bool { return f != all[0] }), err
}
