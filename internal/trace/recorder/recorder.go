// Package recorder is the flight recorder: a rank's latest operations, and running totals of all of them.
package recorder

import (
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// Capacity is how many operations a Recorder keeps.
const Capacity = 512

// State is how far an operation got.
type State uint8

// The states.
const (
	Running State = iota
	Done
	Failed
	Skipped // the communicator was broken before it began
	Refused // by the checks; nothing was sent
)

// Entry is one operation.
type Entry struct {
	Kind   hal.Kind
	DType  hal.DType
	Reduce hal.ReduceOp
	State  State
	Peer   int32
	// Seq is a collective's number in the communicator, or a message's among those in its direction between
	// its two ranks. Both count from 1.
	Seq        uint64
	Count      int
	Counts     uint32 // see call.Fingerprint
	Bytes      int    // of the larger buffer
	Start, End time.Duration
}

// Total sums up the operations of one kind.
type Total struct {
	Calls, Failures uint64
	Bytes           uint64
	Time, Longest   time.Duration
}

// Recorder is one rank's record on one communicator. Its zero value is ready. The caller does the locking.
type Recorder struct {
	Opened time.Duration // when the communicator was ready
	Idle   time.Duration // spent in Await, by a rank that is not its root; the totals leave it out

	calls
	added  uint64
	ring   [Capacity]Entry
	totals [hal.Barrier + 1]Total
}

// Begin records that op started at now.
func (r *Recorder) Begin(op *hal.Op, seq uint64, now time.Duration) {
	e := &r.ring[r.added%Capacity] // set field by field, which is quicker than copying a literal
	e.Kind, e.DType, e.Reduce, e.State, e.Peer = op.Kind, op.DType, op.Reduce, Running, int32(op.Peer)
	e.Seq, e.Count, e.Counts, e.Bytes = seq, op.Count, call.Fingerprint(op), max(op.Dst.Size, op.Src.Size)
	e.Start, e.End = now, 0
	r.added++
}

// Refuse records a collective that was refused at now.
func (r *Recorder) Refuse(kind hal.Kind, seq uint64, now time.Duration) {
	r.ring[r.added%Capacity] = Entry{Kind: kind, State: Refused, Seq: seq, Start: now, End: now}
	r.added++
}

// Added returns how many entries there have ever been, which is the position of the next.
func (r *Recorder) Added() uint64 { return r.added }

// End records that ops, begun from position at on, ran from start until now. A batch's time is shared out evenly.
func (r *Recorder) End(at uint64, ops []hal.Op, state State, start, now time.Duration) {
	took := now - start
	if len(ops) > 1 {
		took /= time.Duration(len(ops))
	}
	for i := range ops {
		if position := at + uint64(i); r.added-position <= Capacity {
			e := &r.ring[position%Capacity]
			e.State, e.End = state, now
		}
		t := &r.totals[ops[i].Kind]
		if state != Done {
			t.Failures++
			continue
		}
		t.Calls++
		t.Bytes += uint64(max(ops[i].Dst.Size, ops[i].Src.Size))
		t.Time += took
		t.Longest = max(t.Longest, took)
	}
}

// Entries returns the operations that are still kept, oldest first.
func (r *Recorder) Entries() []Entry {
	entries := make([]Entry, 0, min(r.added, Capacity))
	for at := r.added - uint64(cap(entries)); at < r.added; at++ {
		entries = append(entries, r.ring[at%Capacity])
	}
	return entries
}

// Last returns the latest operation, if there has been one.
func (r *Recorder) Last() (Entry, bool) { return r.ring[(r.added-1)%Capacity], r.added > 0 }

// Total returns the sums for one kind.
func (r *Recorder) Total(kind hal.Kind) Total { return r.totals[kind] }

// Op returns the operation that e records, without its buffers and counts.
func (e *Entry) Op() hal.Op {
	return hal.Op{Kind: e.Kind, DType: e.DType, Reduce: e.Reduce, Peer: int(e.Peer), Count: e.Count}
}
