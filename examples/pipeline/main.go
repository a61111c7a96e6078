// Pipeline trains a network of two stages on a grid of ranks. Neighbours form a pipeline, which passes activations
// forward and their gradients back with Send and Recv. The ranks that hold the same stage are a data-parallel group.
//
//	              stage 0    stage 1
//	pipeline 0    rank 0  →  rank 1
//	pipeline 1    rank 2  →  rank 3
//
// The number of ranks must be even:
//
//	ccl run -n 4 -- go run ./pipeline
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

const (
	points, batchSize, microBatch = 256, 64, 8
	width, steps, rate            = 16, 400, 0.1
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// point returns a sample of the function to learn.
func point(i int) (x, y float32) {
	x = 2*float32(i)/points - 1
	return x, float32(math.Sin(3 * float64(x)))
}

// stage is one rank's part of the network y = Σ v·tanh(a·x + b). The first has a and b, and the second v.
type stage struct {
	pipeline      *ccl.Comm
	weights, grad []float32
}

// first runs the first stage on a micro-batch, and adds to its gradient.
func (s *stage) first(ctx context.Context, micro []int) error {
	hidden, delta := make([]float32, len(micro)*width), make([]float32, len(micro)*width)
	for i := range hidden {
		x, _ := point(micro[i/width])
		hidden[i] = float32(math.Tanh(float64(s.weights[i%width]*x + s.weights[width+i%width])))
	}
	if err := s.pipeline.Send(ctx, ccl.Slice(hidden), 1); err != nil {
		return err
	}
	if err := s.pipeline.Recv(ctx, ccl.Slice(delta), 1); err != nil {
		return err
	}
	for i, h := range hidden {
		x, _ := point(micro[i/width])
		d := delta[i] * (1 - h*h)
		s.grad[i%width] += d * x
		s.grad[width+i%width] += d
	}
	return nil
}

// second does the same for the second stage, and returns the micro-batch's share of the mean loss of n samples.
func (s *stage) second(ctx context.Context, micro []int, n int) (loss float64, err error) {
	hidden := make([]float32, len(micro)*width)
	if err := s.pipeline.Recv(ctx, ccl.Slice(hidden), 0); err != nil {
		return 0, err
	}
	var delta []float32
	for i, sample := range micro {
		_, y := point(sample)
		miss, row := -y, hidden[i*width:][:width]
		for j, h := range row {
			miss += s.weights[j] * h
		}
		loss += float64(miss*miss) / 2 / float64(n)
		for j, h := range row {
			s.grad[j] += miss / float32(n) * h
			delta = append(delta, miss/float32(n)*s.weights[j])
		}
	}
	return loss, s.pipeline.Send(ctx, ccl.Slice(delta), 0)
}

// pass sets the stage's gradient to that of the batch's mean loss, which the second stage returns.
func (s *stage) pass(ctx context.Context, batch []int) (loss float64, err error) {
	clear(s.grad)
	for micro := range slices.Chunk(batch, microBatch) {
		var part float64
		if s.pipeline.Rank() == 0 {
			err = s.first(ctx, micro)
		} else {
			part, err = s.second(ctx, micro, len(batch))
		}
		if err != nil {
			return 0, err
		}
		loss += part
	}
	return loss, nil
}

func run(ctx context.Context) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	if world.Size()%2 != 0 {
		return fmt.Errorf("two stages need an even number of ranks, not %d; try ccl run -n 4", world.Size())
	}
	pipeline, err := world.Split(ctx, world.Rank()/2, 0)
	if err != nil {
		return err
	}
	defer pipeline.Close()
	replicas, err := world.Split(ctx, world.Rank()%2, 0)
	if err != nil {
		return err
	}
	defer replicas.Close()

	size, random := []int{2 * width, width}[pipeline.Rank()], rand.New(rand.NewPCG(1, uint64(world.Rank())))
	s := &stage{pipeline, make([]float32, size), make([]float32, size)}
	for i := range s.weights {
		s.weights[i] = float32(random.NormFloat64())
	}
	model, err := ddp.New(ctx, replicas, []ddp.Param{{Name: "stage", Value: ccl.Slice(s.weights), Grad: ccl.Slice(s.grad)}})
	if err != nil {
		return err
	}
	defer model.Close()
	// Both stages of a pipeline have the same rank among their replicas, and so get the same samples.
	sampler, err := ddp.NewSampler(ctx, replicas, ddp.Sampling{Samples: points, Batch: batchSize, Seed: 1})
	if err != nil {
		return err
	}

	for step := range steps {
		batch := sampler.Batch(step)
		loss, err := s.pass(ctx, batch)
		if err != nil {
			return err
		}
		if err := model.Average(ctx, len(batch)); err != nil {
			return err
		}
		for i, g := range s.grad {
			s.weights[i] -= rate * g
		}
		if pipeline.Rank() == 1 && (step == 0 || (step+1)%100 == 0) {
			mean := []float64{loss}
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
