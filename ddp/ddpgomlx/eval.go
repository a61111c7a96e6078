package ddpgomlx

import (
	"slices"
	"strings"

	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/metric"

	"github.com/ccl/ccl/ddp"
)

// Eval takes the place of trainer.Eval. It is a collective that divides ds's batches as [Optimizer.Shard] does, so give
// it the whole dataset. All ranks get the mean of each of trainer.EvalMetrics, the loss first, in which every sample
// counts once. The variables are rank 0's, also before training has begun.
//
// Each metric must be a *metric.MeanMetric, since a median or a moving average cannot be put together from parts.
// It should be a mean over the rows, or over what the model or the loss gives [SetSamples].
func (o *Optimizer) Eval(trainer *train.Trainer, ds train.Dataset) (means []float64, err error) {
	if _, sharded := ds.(dealer); sharded {
		return nil, o.Stop(invalid("Eval divides the batches itself; give it the dataset without Shard or Sample"))
	}
	for _, m := range trainer.EvalMetrics() {
		if _, ok := m.(*metric.MeanMetric); !ok {
			return nil, o.Stop(invalid("Eval cannot combine the ranks' values of %q, which is not a *metric.MeanMetric", m.Name()))
		}
	}
	shared := len(o.replicas) > 0
	if shared {
		if err := o.syncReplicas(); err != nil {
			return nil, err
		}
	}
	total, means := 0, make([]float64, len(trainer.EvalMetrics()))
	for s, err := range o.shares(ds) {
		if err == nil && !shared {
			shared, err = true, o.shareUntrained(trainer, s.batch)
		}
		if err != nil {
			return nil, err
		}
		samples, err := addMetrics(means, trainer, s)
		if err != nil {
			return nil, o.Stop(err)
		}
		total += samples
	}
	for i := range means {
		means[i] /= float64(max(total, 1))
	}
	if err := ddp.AverageMetrics(o.ctx, o.comm, total, means); err != nil {
		return nil, err
	}
	return means, nil
}

// addMetrics adds the metrics of s to sums, once for each of its samples, and returns their number.
func addMetrics(sums []float64, trainer *train.Trainer, s share) (int, error) {
	if s.rows == 0 {
		return 0, s.batch.Finalize()
	}
	store := trainer.Store()
	for _, m := range trainer.EvalMetrics() {
		m.Reset(store.RootScope())
	}
	if err := forgetSamples(store); err != nil {
		return 0, err
	}
	metrics, err := trainer.EvalStep(s.batch)
	if err != nil {
		return 0, err
	}
	samples, err := readSamples(store, s.rows)
	for i, t := range metrics {
		if samples > 0 {
			sums[i] += float64(samples) * shapes.ConvertTo[float64](t.Value())
		}
		t.MustFinalizeAll()
	}
	return samples, err
}

// shareUntrained is a collective that gives all ranks rank 0's variables before any step has. Variables come to exist
// when a graph is built, so it first evaluates a copy of batch, and then shares those that every rank has.
func (o *Optimizer) shareUntrained(trainer *train.Trainer, batch train.Batch) error {
	if _, _, err := o.resume(trainer, 0, 0); err != nil {
		return err
	}
	batch, err := batch.Clone()
	if err == nil {
		_, err = trainer.EvalStep(batch)
	}
	if err != nil {
		return o.Stop(err)
	}
	var paths []string
	for v := range o.store.IterVariables() {
		if v.HasValue() && !isOwn(v) {
			paths = append(paths, v.Path())
		}
	}
	if _, err := o.meet(evaluating, facts{}); err != nil {
		return err
	}
	lists, err := ddp.AllGatherBytes(o.ctx, o.comm, []byte(strings.Join(paths, "\x00")))
	if err != nil {
		return err
	}
	holders := map[string]int{}
	for _, list := range lists {
		for path := range strings.SplitSeq(string(list), "\x00") {
			holders[path]++
		}
	}
	var common []variable
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return holders[path] < len(lists) }) {
		common = append(common, variable{value: o.store.GetVariable(path)})
	}
	r := newReplica(trainer.Backend(), common)
	if _, err := o.share(r); err != nil {
		return err
	}
	return r.model.Close()
}
