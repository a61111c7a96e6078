// Gomlx trains on MNIST with GoMLX's own Trainer and Loop. The lines marked ddp are all that differs from the program
// for one process. It uses GoMLX's pure-Go backend, which is slow, and so takes only a few steps.
//
//	ccl run -n 2 -- go run ./gomlx
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/datasets"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/activations"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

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

func model(variables *mlctx.Context, _ any, inputs []*graph.Node) []*graph.Node {
	hidden := activations.Relu(layers.Dense(variables.In("hidden"), inputs[0], true, 64))
	return []*graph.Node{layers.Dense(variables.In("output"), hidden, true, digits.Classes)}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx) // ddp
	if err != nil {
		return err
	}
	defer c.Close() // ddp

	backend, err := simplego.New("")
	if err != nil {
		return err
	}
	trainSet, testSet, err := digits.Load(ctx)
	if err != nil {
		return err
	}
	data, err := dataset(backend, trainSet, steps*batchSize)
	if err != nil {
		return err
	}
	variables := mlctx.New()
	variables.SetParam(mlctx.ParamInitialSeed, int64(1))

	optimizer := ddpgomlx.New(ctx, c, optimizers.Adam().LearningRate(0.005).Done()) // ddp
	trainer := train.NewTrainer(backend, variables, model, losses.SparseCategoricalCrossEntropyLogits, optimizer,
		nil, []metrics.Interface{metrics.NewSparseCategoricalAccuracy("accuracy", "acc")})
	loop := optimizer.NewLoop(trainer) // ddp
	if c.Rank() == 0 {
		train.EveryNSteps(loop, 10, "progress", 0, func(loop *train.Loop, metrics []*tensors.Tensor) error {
			fmt.Printf("step %d/%d  loss on rank 0 %.4f\n", loop.LoopStep+1, steps, metrics[0].Value())
			return nil
		})
	}
	if _, err := loop.RunSteps(optimizer.Shard(data), steps); err != nil { // ddp
		return err
	}

	if c.Rank() != 0 {
		return nil
	}
	if data, err = dataset(backend, testSet, testSet.Len()); err != nil {
		return err
	}
	results, err := trainer.Eval(data)
	if err != nil {
		return err
	}
	fmt.Printf("accuracy %.4f\n", results[len(results)-1].Value())
	return nil
}

// dataset holds the first n images of set.
func dataset(backend backends.Backend, set digits.Set, n int) (*datasets.InMemoryDataset, error) {
	labels := make([]int32, n)
	for i := range labels {
		labels[i] = int32(set.Labels[i])
	}
	data, err := datasets.InMemoryFromData(backend, "mnist",
		[]any{tensors.FromFlatDataAndDimensions(set.Images(n), n, digits.Pixels)},
		[]any{tensors.FromFlatDataAndDimensions(labels, n, 1)})
	if err != nil {
		return nil, err
	}
	return data.BatchSize(batchSize, false), nil
}
