// Gorgonia trains on MNIST for one epoch with Gorgonia. The lines marked ddp are all that differs from the program for
// one process. A graph has fixed shapes, so the number of ranks must divide the batch of 120.
//
//	ccl run -n 2 -- go run ./gorgonia
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/ddpgorgonia"
	"github.com/ccl/ccl/examples/internal/digits"
)

const batchSize, width = 120, 64

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx) // ddp
	if err != nil {
		return err
	}
	defer c.Close() // ddp
	if batchSize%c.Size() != 0 {
		return fmt.Errorf("%d ranks cannot share a batch of %d equally", c.Size(), batchSize)
	}
	rows := batchSize / c.Size()
	train, test, err := digits.Load(ctx)
	if err != nil {
		return err
	}

	g, random := G.NewGraph(), rand.New(rand.NewPCG(1, uint64(c.Rank())))
	pixels, targets := make([]float32, rows*digits.Pixels), make([]float32, rows*digits.Classes)
	x, y := matrix(g, "x", pixels, digits.Pixels), matrix(g, "y", targets, digits.Classes)
	w1, w2 := weights(g, "w1", digits.Pixels, width, random), weights(g, "w2", width, digits.Classes, random)
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(forward(x, w1, w2), y))))))
	var loss G.Value
	G.Read(cost, &loss)
	if _, err := G.Grad(cost, w1, w2); err != nil {
		return err
	}
	machine, model := G.NewTapeMachine(g, G.BindDualValues(w1, w2)), []G.ValueGrad{w1, w2}
	defer machine.Close()

	solver, err := ddpgorgonia.NewSolver(ctx, c, G.NewAdamSolver(G.WithLearnRate(0.002)), model) // ddp
	if err != nil {
		return err
	}
	sampler, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: train.Len(), Batch: batchSize, DropLast: true}) // ddp
	if err != nil {
		return err
	}
	for step := range sampler.Steps() {
		clear(targets)
		for i, sample := range sampler.Batch(step) { // ddp
			train.Image(pixels[i*digits.Pixels:], sample)
			targets[i*digits.Classes+int(train.Labels[sample])] = 1
		}
		machine.Reset()
		if err := machine.RunAll(); err != nil {
			return err
		}
		if err := solver.Step(model); err != nil {
			return err
		}
		if c.Rank() == 0 && (step+1)%100 == 0 {
			fmt.Printf("step %d/%d  loss on rank 0 %.4f\n", step+1, sampler.Steps(), loss.Data())
		}
	}
	if err := solver.Model().Verify(ctx); err != nil || c.Rank() != 0 {
		return err
	}
	return evaluate(test, w1.Value(), w2.Value())
}

func matrix(g *G.ExprGraph, name string, data []float32, cols int) *G.Node {
	return G.NodeFromAny(g, tensor.New(tensor.WithShape(len(data)/cols, cols), tensor.WithBacking(data)), G.WithName(name))
}

func weights(g *G.ExprGraph, name string, rows, cols int, random *rand.Rand) *G.Node {
	data := make([]float32, rows*cols)
	for i := range data {
		data[i] = float32(random.NormFloat64() / math.Sqrt(float64(rows)))
	}
	return matrix(g, name, data, cols)
}

func forward(x, w1, w2 *G.Node) *G.Node {
	return G.Must(G.Mul(G.Must(G.Rectify(G.Must(G.Mul(x, w1)))), w2))
}

func evaluate(test digits.Set, w1, w2 G.Value) error {
	g := G.NewGraph()
	x := matrix(g, "x", test.Images(test.Len()), digits.Pixels)
	scores := forward(x, G.NodeFromAny(g, w1, G.WithName("w1")), G.NodeFromAny(g, w2, G.WithName("w2")))
	machine := G.NewTapeMachine(g)
	defer machine.Close()
	if err := machine.RunAll(); err != nil {
		return err
	}
	guesses, err := scores.Value().(*tensor.Dense).Argmax(1)
	if err != nil {
		return err
	}
	right := 0
	for i, guess := range guesses.Ints() {
		if guess == int(test.Labels[i]) {
			right++
		}
	}
	fmt.Printf("accuracy %.4f\n", float64(right)/float64(test.Len()))
	return nil
}
