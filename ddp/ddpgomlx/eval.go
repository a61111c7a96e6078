package ddpgomlx

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/metric"

	"github.com/ccl/ccl/ddp"
)

// Eval takes the place of trainer.Eval. It is a collective that divides ds's batches as [Optimizer.Shard] does, so give
// it the whole dataset. All ranks get the mean of each of trainer.EvalMetrics, the loss first, in which every sample
// counts once. The variables are rank 0's, also before training has begun.
//
// Each metric must be a *metric.MeanMetric, since a median or a moving average cannot be put together from parts.
// Each is weighted as a loss is: by the sum that it divides by, or else by the rows, unless [SetSamples] is called.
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
	metrics := trainer.EvalMetrics() // the trainer's own slice
	defer copy(metrics, slices.Clone(metrics))
	for i, m := range metrics {
		metrics[i] = countingMetric{m, metricSamplesPath(i)}
	}
	totals := make([]float64, 2*len(metrics))
	sums, counts := totals[:len(metrics)], totals[len(metrics):]
	for s, err := range o.shares(ds) {
		if err == nil && !shared {
			shared, err = true, o.shareUntrained(trainer, s.batch)
		}
		if err != nil {
			return nil, err
		}
		if s.rows > 0 {
			err = addMetrics(sums, counts, trainer, s.batch)
		}
		if err = errors.Join(err, s.batch.Finalize()); err != nil {
			return nil, o.Stop(err)
		}
	}
	if err := ddp.AverageMetrics(o.ctx, o.comm, 1, totals); err != nil {
		return nil, err
	}
	for i, m := range metrics {
		if counts[i] == 0 {
			return nil, invalid("no rank has any samples for %q", m.Name())
		}
		means = append(means, sums[i]/counts[i])
	}
	return means, nil
}

// countingMetric also leaves, at path, the number that its metric is a mean over.
type countingMetric struct {
	metric.Interface
	path string
}

func metricSamplesPath(index int) string { return fmt.Sprint(samplesPath, "_of_metric_", index) }

func (m countingMetric) UpdateGraph(scope *model.Scope, labels, predictions []*graph.Node) *graph.Node {
	mean := m.Interface.UpdateGraph(scope, labels, predictions)
	inferSamples(samplesVariable(scope.Store(), m.path), mean)
	return mean
}

// addMetrics adds each metric of batch to sums, once for each of its samples, and their number to counts.
func addMetrics(sums, counts []float64, trainer *train.Trainer, batch train.Batch) error {
	store := trainer.Store()
	means, err := measure(trainer, batch)
	if state, _ := readSamples(store, metricSamplesPath(0)); err == nil && state == uncounted {
		trainer.ResetComputationGraphs() // this one was built by trainer.Eval
		means, err = measure(trainer, batch)
	}
	if err != nil {
		return err
	}
	for i, mean := range means {
		state, count := readSamples(store, samplesPath)
		if state == uncounted {
			state, count = readSamples(store, metricSamplesPath(i))
		}
		switch name := trainer.EvalMetrics()[i].Name(); {
		case state != counted:
			return cannotCount(strconv.Quote(name))
		case !(count >= 0):
			return invalid("%q is a mean over %v samples", name, count)
		case count > 0:
			sums[i], counts[i] = sums[i]+count*mean, counts[i]+count
		}
	}
	return nil
}

// measure returns the metrics of batch alone, and leaves batch as it is.
func measure(trainer *train.Trainer, batch train.Batch) (means []float64, err error) {
	store := trainer.Store()
	for _, m := range trainer.EvalMetrics() {
		m.Reset(store.RootScope())
	}
	batch, err = batch.Clone()
	if err = errors.Join(err, forgetSamples(store, samplesPath), forgetSamples(store, metricSamplesPath(0))); err != nil {
		return nil, err
	}
	metrics, err := trainer.EvalStep(batch)
	for _, t := range metrics {
		means = append(means, shapes.ConvertTo[float64](t.Value()))
		t.MustFinalizeAll()
	}
	return means, err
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
