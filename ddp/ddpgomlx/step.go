package ddpgomlx

import (
	"errors"
	"fmt"
	"math"

	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"
)

// window is the batches since the last update.
type window struct {
	update           *update // of the latest
	batches, samples int
	accumulated      bool // the gradients are in the replica's means, not in its holders
}

// finishBatch follows each run of the trainer's graph.
func (o *Optimizer) finishBatch(metrics []*tensors.Tensor) error {
	defer o.dealt.Store(trainedOn)
	if err := o.addBatch(shapes.ConvertTo[float64](metrics[0].Value())); err != nil {
		return o.Stop(err)
	}
	if o.window.batches < o.accumulation {
		return nil
	}
	return o.step()
}

// addBatch is local.
func (o *Optimizer) addBatch(loss float64) error {
	dealt := o.dealt.Load()
	switch {
	case len(o.updates) == 0:
		return invalid("the trainer has another optimizer; pass this one to train.NewTrainer")
	case o.accumulation < 1:
		return invalid("SetAccumulation needs 1 or more, not %d", o.accumulation)
	case o.clipNorm < 0 || math.IsNaN(o.clipNorm):
		return invalid("SetClipNorm needs 0 or more, not %v", o.clipNorm)
	case dealt == passedOver:
		return errPassedOver
	case math.IsNaN(loss) || math.IsInf(loss, 0):
		return fmt.Errorf("the batch loss is %v", loss)
	}
	samples, err := lossSamples(o.store)
	if err != nil {
		return err
	}
	if dealt == lent {
		samples = 0
	}
	w, u := &o.window, o.updates[readCounter(o.store, updatePath)]
	if w.batches > 0 && w.update.replica != u.replica {
		return invalid("batches that are accumulated together must use the same variables")
	}
	*w = window{u, w.batches + 1, w.samples + samples, w.accumulated || o.accumulation > 1}
	if !w.accumulated {
		return nil
	}
	return u.replica.gradients.accumulate(float64(samples) / float64(max(w.samples, 1)))
}

// step is a collective that averages the window's gradients and applies them.
func (o *Optimizer) step() error {
	w := o.window
	r := w.update.replica
	if w.accumulated {
		if err := r.gradients.collect(); err != nil {
			return o.Stop(err)
		}
	}
	seed, averaged, err := o.average(r, w)
	if err != nil {
		return err
	}
	update := func() error {
		o.window = window{}
		extra := readCounter(o.store, extraBatchesPath) + int64(w.batches)
		if averaged {
			if err := r.gradients.clip(o.clipNorm); err != nil {
				return err
			}
			if _, err := w.update.apply.Call(); err != nil {
				return err
			}
			extra-- // the global step has counted it
		}
		return errors.Join(setCounter(o.store, extraBatchesPath, extra), o.reseed(r.backend, seed), o.keep())
	}
	if o.commit != nil {
		return o.abandon(o.commit(o.ctx, update))
	}
	if err := update(); err != nil {
		return o.Stop(err)
	}
	return nil
}

// average does nothing if no rank has any samples. It also returns rank 0's seed.
func (o *Optimizer) average(r *replica, w window) (_ int64, averaged bool, _ error) {
	const batches, limit, seed, samples = 0, 1, 2, 3
	var first facts
	// ddp's own checks for drift see only blank values, so these steps lend the real ones.
	next := r.steps + 1
	verify := next&(next-1) == 0 || next%1024 == 0
	mine := facts{batches: int64(w.batches), limit: int64(math.Float64bits(o.clipNorm)), seed: o.seed(), samples: int64(w.samples)}
	err := o.withModel(r, verify, func() error {
		all, err := o.meet(stepping, mine)
		if err != nil {
			return err
		}
		first = all[0]
		for rank, f := range all {
			averaged = averaged || f[samples] > 0
			if f[batches] != first[batches] || f[limit] != first[limit] {
				return mismatch("rank 0 has accumulated %d batches and clips at %v, but rank %d has %d and clips at %v",
					first[batches], math.Float64frombits(uint64(first[limit])), rank, f[batches], math.Float64frombits(uint64(f[limit])))
			}
		}
		if !averaged {
			return nil
		}
		if r.steps = next; verify {
			if err := r.model.Verify(o.ctx); err != nil {
				return err
			}
		}
		return r.model.Average(o.ctx, w.samples)
	})
	return first[seed], averaged, err
}

// keep copies the variables that the trainer's graphs change, for abandon. Only SetCommit asks for that cost.
func (o *Optimizer) keep() error {
	if o.commit == nil {
		return nil
	}
	for v := range o.kept {
		if !v.HasValue() { // it has been deleted
			delete(o.kept, v)
			continue
		}
		t, err := v.Value()
		if err == nil {
			o.kept[v], err = t.LocalClone()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// abandon returns cause. Unless that is nil, it first undoes the batches since the last update. No tensor may be lent.
func (o *Optimizer) abandon(cause error) error {
	if cause == nil {
		return nil
	}
	o.window = window{}
	for v, kept := range o.kept {
		if kept == nil || o.commit == nil {
			continue
		}
		t, err := kept.LocalClone()
		if err == nil {
			err = v.SetValue(t)
		}
		if err != nil {
			return errors.Join(cause, err)
		}
	}
	return cause
}
