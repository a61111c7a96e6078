// Pipeline trains a network of four layers on a grid of ranks. Neighbours form a pipeline, which runs micro-batches by the
// 1F1B schedule in schedule.go. The ranks that hold the same stage are a data-parallel group.
//
//	              stage 0    stage 1
//	pipeline 0    rank 0  →  rank 1
//	pipeline 1    rank 2  →  rank 3
//
// Every grid computes the same steps, but for rounding:
//
//	ccl run -n 4 -- go run ./pipeline
//	ccl run -n 4 -- go run ./pipeline -stages 4
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

const (
	points, batchSize, microBatch = 256, 64, 8
	steps, rate                   = 400, 0.1
)

func main() {
	log.SetFlags(0)
	stages := flag.Int("stages", 2, "ranks in a pipeline, from 1 to 4")
	flag.Parse()
	if err := run(context.Background(), *stages); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, stages int) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	if stages < 1 || stages > layers || world.Size()%stages != 0 {
		return fmt.Errorf("-stages is %d, but must be from 1 to %d and divide the %d rank(s); try ccl run -n 4", stages, layers, world.Size())
	}
	pipeline, err := world.Split(ctx, world.Rank()/stages, 0)
	if err != nil {
		return err
	}
	defer pipeline.Close()
	replicas, err := world.Split(ctx, world.Rank()%stages, 0)
	if err != nil {
		return err
	}
	defer replicas.Close()

	s := newStage(pipeline.Rank(), stages)
	var params []ddp.Param
	for i, l := range s.layers {
		params = append(params, ddp.Param{Name: fmt.Sprint("layer", i), Value: ccl.Slice(l.weights), Grad: ccl.Slice(l.grad)})
	}
	model, err := ddp.New(ctx, replicas, params)
	if err != nil {
		return err
	}
	defer model.Close()
	// All stages of a pipeline have the same rank among their replicas, and so get the same samples.
	sampler, err := ddp.NewSampler(ctx, replicas, ddp.Sampling{Samples: points, Batch: batchSize, Seed: 1})
	if err != nil {
		return err
	}

	for step := range steps {
		batch := sampler.Batch(step)
		s.begin(len(batch))
		if err := oneForwardOneBackward(ctx, pipeline, s, slices.Collect(slices.Chunk(batch, microBatch))); err != nil {
			return err
		}
		if err := model.Average(ctx, len(batch)); err != nil {
			return err
		}
		s.update()
		if s.last && (step == 0 || (step+1)%100 == 0) {
			mean := []float64{s.loss}
			if err := ddp.AverageMetrics(ctx, replicas, len(batch), mean); err != nil {
				return err
			}
			if replicas.Rank() == 0 {
				fmt.Printf("step %d/%d  loss %.4f\n", step+1, steps, mean[0])
			}
		}
	}
	return model.Verify(ctx)
}
