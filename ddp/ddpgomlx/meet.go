package ddpgomlx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// Everything that the adapter communicates begins with the same small all-gather, of each rank's header. So a rank can
// stop the others wherever they are, and ranks that are out of step learn how.

// phase is what a rank is about to do.
type phase int64

const (
	stopping phase = iota
	resuming
	reading
	pastTheEnd
	sharing
	stepping
	syncing
	evaluating
)

func (p phase) String() string {
	names := [...]string{
		stopping: "stopping", resuming: "starting a loop", reading: "reading a batch", pastTheEnd: "at the end of its data",
		sharing: "training new variables", stepping: "taking a step", syncing: "in Sync or Eval", evaluating: "starting Eval",
	}
	if p < 0 || int(p) >= len(names) {
		return "in another call"
	}
	return names[p]
}

// facts is what a rank tells the others. Their meaning depends on the phase.
type facts [4]int64

func (o *Optimizer) gather(p phase, mine facts) (phases []phase, all []facts, err error) {
	header := append([]int64{int64(p)}, mine[:]...)
	headers := make([]int64, len(header)*o.comm.Size())
	if err := o.comm.AllGather(o.ctx, ccl.Slice(headers), ccl.Slice(header)); err != nil {
		return nil, nil, err
	}
	for h := range slices.Chunk(headers, len(header)) {
		phases, all = append(phases, phase(h[0])), append(all, facts(h[1:]))
	}
	return phases, all, nil
}

// meet returns every rank's facts, if all are in phase p.
func (o *Optimizer) meet(p phase, mine facts) ([]facts, error) {
	phases, all, err := o.gather(p, mine)
	switch other := slices.IndexFunc(phases, func(q phase) bool { return q != phases[0] }); {
	case err != nil:
	case slices.Contains(phases, stopping):
		err = o.shareCause(nil)
	case other >= 0:
		err = mismatch("all ranks must take the same steps, but rank 0 is %v and rank %d is %v", phases[0], other, phases[other])
	}
	return all, err
}

// Stop takes the place of the next step on a rank that cannot go on, as [ddp.Model.Stop] does: the others then fail
// with [ddp.ErrStopped]. The result matches cause. If cause is itself the latest stop, the others know already, and
// Stop returns at once.
func (o *Optimizer) Stop(cause error) error {
	if cause == nil {
		cause = invalid("Stop was given no cause")
	}
	if errors.Is(cause, o.stopped) {
		return cause
	}
	_, _, err := o.gather(stopping, facts{})
	if err == nil {
		err = o.shareCause(cause)
	}
	if !errors.Is(err, cause) {
		err = fmt.Errorf("%w (and telling the other ranks failed: %w)", cause, err)
	}
	return o.abandon(err)
}

// shareCause ends a stop on all ranks; cause is nil on those that were stopped. A model of one number stands in, since
// the real ones may not exist yet.
func (o *Optimizer) shareCause(cause error) error {
	m, err := ddp.New(o.ctx, o.comm, []ddp.Param{{Value: ccl.Slice([]float32{0}), Grad: ccl.Slice([]float32{0})}})
	if err != nil {
		return err
	}
	defer m.Close()
	if cause != nil {
		o.stopped = m.Stop(o.ctx, cause)
	} else {
		o.stopped = m.Average(o.ctx, 1)
	}
	return o.stopped
}
