package ddpgomlx_test

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/ddpgomlx"
	"github.com/ccl/ccl/elastic"
)

func (p process) save(w io.Writer) error {
	encoder := gob.NewEncoder(w)
	for v := range p.store.IterVariables() {
		if err := errors.Join(encoder.Encode(v.Path()), encoder.Encode(v.Trainable), v.MustValue().GobSerialize(encoder)); err != nil {
			return err
		}
	}
	return encoder.Encode("")
}

func (p process) load(r io.Reader) error {
	for decoder := gob.NewDecoder(r); ; {
		var path string
		var trainable bool
		if err := decoder.Decode(&path); err != nil || path == "" {
			return err
		}
		if err := decoder.Decode(&trainable); err != nil {
			return err
		}
		value, err := tensors.GobDeserialize(decoder)
		if err != nil {
			return err
		}
		if err := p.store.VariableWithShape(path, value.Shape(), model.DefaultInitializer(p.store)).SetTrainable(trainable).SetValue(value); err != nil {
			return err
		}
	}
}

// Rank 0 of two leaves in the middle of an accumulation, and a newcomer takes its place.
func TestElasticJobEndsAsAnUndisturbedOne(t *testing.T) {
	const steps = 8
	member := func(job elastic.Job, leaves func(rank, step int) bool) (map[string][]float64, error) {
		p := newProcess(t, 0)
		job.Save, job.Load = p.save, p.load
		err := elastic.Run(t.Context(), job, func(ctx context.Context, g *elastic.Group) error {
			o := ddpgomlx.New(ctx, g.Comm(), adam())
			defer o.Close()
			o.SetAccumulation(2)
			o.SetCommit(g.Commit)
			sampler, err := ddp.NewSampler(ctx, g.Comm(), ddp.Sampling{Samples: 15, Batch: 5})
			if err != nil {
				return err
			}
			loop := o.NewLoop(p.tokenTrainer(o))
			loop.OnStep("leave", 0, func(loop *train.Loop, _ []*tensors.Tensor) error {
				if leaves(g.Comm().Rank(), loop.LoopStep) {
					return assert.AnError
				}
				return nil
			})
			_, err = loop.RunSteps(o.Sample(sampler, sentences), steps-loop.LoopStep)
			return err
		}, ccl.WithBackend("fake"), ccl.WithToken("a secret for this test"))
		return p.weights(), err
	}
	want, err := member(elastic.Job{Store: elastic.Dir(t.TempDir())}, func(int, int) bool { return false })
	assert.NoError(t, err)

	job, got := elastic.Job{Store: elastic.Dir(t.TempDir()), Min: 2}, make([]map[string][]float64, 2)
	var left atomic.Bool
	leaves := func(rank, step int) bool { return rank == 0 && step == 4 && !left.Swap(true) }
	var members sync.WaitGroup
	for i := range got {
		members.Go(func() {
			var err error
			if got[i], err = member(job, leaves); errors.Is(err, assert.AnError) {
				got[i], err = member(job, leaves)
			}
			assert.NoError(t, err)
		})
	}
	members.Wait()
	assert.True(t, left.Load())
	assertClose(t, want, got, 1e-5)
}
