package lower

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// alignment is that of the vendors' allocators, at which their kernels are fastest.
const alignment = 256

// staging is two batches of calls on Go memory: while the library runs one, the host fetches the other's results and
// then puts the next inputs in their place.
type staging struct {
	batches  [2]stagedBatch
	turn     area     // the batch that is being filled
	resident []hal.Op // the current call, with scratch in place of Go memory
}

// stagedBatch is staged calls whose results are yet to be fetched.
type stagedBatch struct {
	used    int // bytes of scratch
	ticket  hal.Ticket
	results []transfer
}

type transfer struct{ dst, src hal.Mem }

// stage starts one collective, or all of a batch's sends and receives, with device scratch in place of Go memory.
func (r *Runner) stage(ops []hal.Op) {
	need := 0
	if r.device != nil {
		for i := range ops {
			need += stagedSize(ops[i].Src)
			if !call.Same(ops[i].Dst, ops[i].Src) {
				need += stagedSize(ops[i].Dst)
			}
		}
	}
	if need == 0 {
		r.start(ops)
		return
	}
	s, free := &r.staging, r.reserve(need)
	s.resident = append(s.resident[:0], ops...)
	for i := range ops {
		op, src, dst := &s.resident[i], ops[i].Src, ops[i].Dst
		reads := op.Kind != hal.Broadcast || op.Peer == r.rank
		writes := op.Kind != hal.Broadcast || op.Peer != r.rank
		if src.Ptr != nil {
			if op.Src = take(&free, src.Size); reads {
				r.transfer(op.Src, src)
			}
		}
		if dst.Ptr != nil {
			if op.Dst = op.Src; !call.Same(dst, src) {
				op.Dst = take(&free, dst.Size)
			}
			if writes {
				s.fetchLater(dst, op.Dst)
			}
		}
	}
	r.start(s.resident)
}

// reserve returns scratch for one call. Calls share a batch, and so one submit and one wait, up to the size of a piece.
func (r *Runner) reserve(need int) hal.Mem {
	s := &r.staging
	switch {
	case need > 3*r.limits.piece: // it could not be cut, and only one batch's scratch should grow that large
		r.drain()
	case need+s.batches[s.turn].used > r.limits.piece:
		r.submitStaged()
	}
	b := &s.batches[s.turn]
	b.used += need
	return r.temp(stageEven+s.turn, b.used).Slice(b.used-need, b.used)
}

// take cuts size bytes from the front of free.
func take(free *hal.Mem, size int) hal.Mem {
	taken := free.Slice(0, size)
	*free = free.Slice(padded(size), free.Size)
	return taken
}

func padded(size int) int { return (size + alignment - 1) &^ (alignment - 1) }

func stagedSize(m hal.Mem) int {
	if m.Ptr == nil {
		return 0
	}
	return padded(m.Size)
}

func (s *staging) fetchLater(dst, src hal.Mem) {
	b := &s.batches[s.turn]
	b.results = append(b.results, transfer{dst, src})
}

func (r *Runner) start(ops []hal.Op) {
	if ops[0].Kind.PointToPoint() {
		r.exchange(ops)
	} else {
		r.emit(ops[0])
	}
}

// submitStaged submits the batch that is being filled, and fetches the results of the one before it.
func (r *Runner) submitStaged() {
	s := &r.staging
	this, previous := &s.batches[s.turn], &s.batches[1-s.turn]
	if this.used == 0 {
		r.flush() // let earlier calls run during the copies
		return
	}
	this.ticket, s.turn = r.mark(), 1-s.turn
	if previous.used > 0 {
		r.await(previous.ticket)
		r.fetch(previous)
	}
}

// fetch copies out the results of a batch that is complete, and empties it.
func (r *Runner) fetch(b *stagedBatch) {
	for _, t := range b.results {
		r.transfer(t.dst, t.src)
	}
	clear(b.results)
	b.used, b.results = 0, b.results[:0]
}

// drain returns when everything started so far is complete, with its results in the caller's buffers.
func (r *Runner) drain() {
	s := &r.staging
	r.submitStaged()
	r.finish()
	r.fetch(&s.batches[1-s.turn])
	s.turn = 0
}

// transfer copies at once between any two idle runs.
func (r *Runner) transfer(dst, src hal.Mem) {
	if r.err == nil {
		r.err = r.copier.Copy(r.ctx, dst, src)
	}
}
