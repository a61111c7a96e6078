// Gomlx trains on MNIST with GoMLX's own Trainer and Loop. The lines marked ddp are all that differs from the program
// for one process. It uses GoMLX's pure-Go backend, which is slow, and so takes only a few steps. GoMLX needs
// Go 1.27, so this folder is a module of its own. In it, run
//
//	ccl run -n 2 -- go run .
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/activation"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/ddpgomlx"
	"github.com/ccl/ccl/examples/internal/digits"
)

const steps, batchSize = 40, 128

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func classify(scope *model.Scope, images *graph.Node) *graph.Node {
	hidden := activation.Relu(layers.NewDense(scope.In("hidden"), images, 64).WithBias(true).Done())
	return layers.NewDense(scope.In("output"), hidden, digits.Classes).WithBias(true).Done()
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx) // ddp
	if err != nil {
		return err
	}
	defer c.Close() // ddp

	backend, err := gobackend.New("")
	if err != nil {
		return err
	}
	trainSet, testSet, err := digits.Load(ctx)
	if err != nil {
		return err
	}
	data, err := batches(backend, trainSet, steps*batchSize)
	if err != nil {
		return err
	}
	store := model.NewStore()
	store.SetParam(model.ParamInitialSeed, int64(1))

	parallel := ddpgomlx.New(ctx, c, optimizer.Adam().LearningRate(0.005).Done()) // ddp
	trainer := train.NewTrainer(backend, store, classify, loss.SparseCategoricalCrossEntropyLogits, parallel,
		nil, []metric.Interface{metric.NewSparseCategoricalAccuracy("accuracy", "acc")})
	loop := parallel.NewLoop(trainer) // ddp
	if c.Rank() == 0 {
		train.EveryNSteps(loop, 10, "progress", 0, func(loop *train.Loop, metrics []*tensors.Tensor) error {
			fmt.Printf("step %d/%d  loss on rank 0 %.4f\n", loop.LoopStep+1, steps, metrics[0].Value())
			return nil
		})
	}
	if _, err := loop.RunSteps(parallel.Shard(data), steps); err != nil { // ddp
		return err
	}

	if data, err = batches(backend, testSet, testSet.Len()); err != nil {
		return err
	}
	results, err := parallel.Eval(trainer, data) // ddp
	if err != nil || c.Rank() != 0 {
		return err
	}
	fmt.Printf("accuracy %.4f\n", results[len(results)-1])
	return nil
}

// batches holds the first n images of set.
func batches(backend compute.Backend, set digits.Set, n int) (*dataset.InMemoryDataset, error) {
	labels := make([]int32, n)
	for i := range labels {
		labels[i] = int32(set.Labels[i])
	}
	data, err := dataset.InMemoryFromData(backend, "mnist",
		[]any{tensors.FromFlatDataAndDimensions(set.Images(n), n, digits.Pixels)},
		[]any{tensors.FromFlatDataAndDimensions(labels, n, 1)})
	if err != nil {
		return nil, err
	}
	return data.BatchSize(batchSize, false), nil
}
