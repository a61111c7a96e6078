// Mnist trains a two-layer network on MNIST with gonum, on any number of ranks. The batch is the same however many
// share it, so they end with the same model, up to rounding.
//
//	go run ./mnist
//	ccl run -n 4 -- go run ./mnist
//	ccl run -n 4 -- go run -tags nccl ./mnist
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/examples/internal/digits"
	"github.com/ccl/ccl/examples/internal/mlp"
)

var (
	epochs    = flag.Uint("epochs", 2, "passes over the training set")
	batchSize = flag.Int("batch", 128, "samples in a step, on all ranks together")
	rate      = flag.Float64("rate", 0.2, "learning rate")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	report := func(format string, args ...any) {
		if c.Rank() == 0 {
			fmt.Printf(format+"\n", args...)
		}
	}
	report("training on %d rank(s), backend %s", c.Size(), c.Backend())

	train, test, err := digits.Load(ctx)
	if err != nil {
		return err
	}
	sampler, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: train.Len(), Batch: *batchSize, Seed: 1})
	if err != nil {
		return err
	}

	// Each rank starts with weights of its own. ddp.New replaces them with rank 0's.
	net := mlp.New(min(*batchSize, train.Len()), rand.New(rand.NewPCG(1, uint64(c.Rank()))))
	model, err := ddp.New(ctx, c, net.Params())
	if err != nil {
		return err
	}
	defer model.Close()

	steps := int(*epochs) * sampler.Steps()
	var loss float64
	var seen int
	for step := range steps {
		batch := sampler.Batch(step)
		batchLoss, _ := net.Forward(train, batch)
		net.Backward(train, batch)
		if err := model.Average(ctx, len(batch)); err != nil {
			return err
		}
		net.Descend(float32(*rate))

		loss, seen = loss+batchLoss, seen+len(batch)
		if (step+1)%100 == 0 || step+1 == steps {
			mean := []float64{loss / float64(seen)}
			if err := ddp.AverageMetrics(ctx, c, seen, mean); err != nil {
				return err
			}
			report("step %d/%d  loss %.4f", step+1, steps, mean[0])
			loss, seen = 0, 0
		}
	}
	if err := model.Verify(ctx); err != nil {
		return err
	}

	accuracy, err := ddp.Evaluate(ctx, c, test.Len(), min(*batchSize, train.Len()), func(batch []int) ([]float64, int, error) {
		_, right := net.Forward(test, batch)
		return []float64{float64(right) / float64(len(batch))}, len(batch), nil
	})
	if err != nil {
		return err
	}
	report("accuracy %.4f", accuracy[0])
	return nil
}
