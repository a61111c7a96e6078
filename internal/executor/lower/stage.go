package lower

import "github.com/ccl/ccl/hal"

// alignment is that of the vendors' allocators, at which their kernels are fastest.
const alignment = 256

// staging is the state of two staged calls: while the library runs one, the host fetches the other's results and
// then puts the next one's inputs in their place.
type staging struct {
	flights  [2]flight
	turn     area
	resident []hal.Op
}

// flight is a staged call whose results are yet to be fetched.
type flight struct {
	open    bool
	ticket  hal.Ticket
	results []transfer
	free    hal.Mem // the rest of its scratch
}

type transfer struct{ dst, src hal.Mem }

// stage starts one collective, or all of a batch's sends and receives, with device scratch in place of Go memory.
func (r *Runner) stage(ops []hal.Op) {
	need := 0
	if r.device != nil {
		for i := range ops {
			need += stagedSize(ops[i].Src)
			if !same(ops[i].Dst, ops[i].Src) {
				need += stagedSize(ops[i].Dst)
			}
		}
	}
	if need == 0 {
		r.start(ops)
		return
	}
	s, this := &r.staging, r.board(need)
	s.resident = append(s.resident[:0], ops...)
	for i := range ops {
		op, src, dst := &s.resident[i], ops[i].Src, ops[i].Dst
		reads := op.Kind != hal.Broadcast || op.Peer == r.rank
		writes := op.Kind != hal.Broadcast || op.Peer != r.rank
		if src.Ptr != nil {
			if op.Src = this.take(src.Size); reads {
				r.transfer(op.Src, src)
			}
		}
		if dst.Ptr != nil {
			if op.Dst = op.Src; !same(dst, src) {
				op.Dst = this.take(dst.Size)
			}
			if writes {
				this.results = append(this.results, transfer{dst, op.Dst})
			}
		}
	}
	r.launch(this)
}

// board returns the next flight, with that much scratch.
func (r *Runner) board(need int) *flight {
	r.flush() // let earlier calls run during the copies
	s := &r.staging
	f := &s.flights[s.turn]
	f.free = r.temp(stageEven+s.turn, need)
	s.turn = 1 - s.turn
	return f
}

func (f *flight) take(size int) hal.Mem {
	taken := f.free.Slice(0, size)
	f.free = f.free.Slice(padded(size), f.free.Size)
	return taken
}

// launch starts the resident operations as f, and fetches the results of the flight before it.
func (r *Runner) launch(f *flight) {
	r.start(r.staging.resident)
	f.open, f.ticket = true, r.mark()
	r.land(&r.staging.flights[r.staging.turn])
}

func padded(size int) int { return (size + alignment - 1) &^ (alignment - 1) }

func stagedSize(m hal.Mem) int {
	if m.Ptr == nil {
		return 0
	}
	return padded(m.Size)
}

func (r *Runner) start(ops []hal.Op) {
	if ops[0].Kind.PointToPoint() {
		r.exchange(ops)
	} else {
		r.emit(ops[0])
	}
}

// land waits for f and fetches its results.
func (r *Runner) land(f *flight) {
	if !f.open {
		return
	}
	r.await(f.ticket)
	for _, t := range f.results {
		r.transfer(t.dst, t.src)
	}
	clear(f.results)
	f.open, f.results = false, f.results[:0]
}

// drain returns when everything started so far is complete, with its results in the caller's buffers.
func (r *Runner) drain() {
	r.finish()
	r.land(&r.staging.flights[1-r.staging.turn])
}

// transfer copies at once between any two idle runs.
func (r *Runner) transfer(dst, src hal.Mem) {
	if r.err == nil {
		r.err = r.copier.Copy(r.ctx, dst, src)
	}
}
