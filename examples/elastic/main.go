// Elastic trains MNIST on processes that are killed and started again. No step is lost or made twice, so the job ends
// with the model of an undisturbed one, up to rounding.
//
//	go build -o train ./elastic
//	ccl run -n 4 --elastic -- ./train                           # and kill -9 any of the processes that it lists
//	ccl run -n 4 --elastic -- ./train -min 3 -kill-every 250    # the ranks take turns to get SIGKILL, rank 0 first
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/elastic"
	"github.com/ccl/ccl/examples/internal/digits"
	"github.com/ccl/ccl/examples/internal/mlp"
)

var (
	epochs    = flag.Uint("epochs", 2, "passes over the training set")
	batchSize = flag.Int("batch", 128, "samples in a step, on all ranks together")
	rate      = flag.Float64("rate", 0.2, "learning rate")
	least     = flag.Int("min", 1, "the fewest ranks that may train")
	killEvery = flag.Int("kill-every", 0, "kill a rank each time that so many steps have been made")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	switch err := run(context.Background()); {
	case errors.Is(err, elastic.ErrFinished):
		log.Print(err) // it came too late, which is no failure
	case err != nil:
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if *batchSize < 1 {
		return errors.New("-batch must be 1 or more")
	}
	trainSet, testSet, err := digits.Load(ctx)
	if err != nil {
		return err
	}
	net := mlp.New(min(*batchSize, trainSet.Len()), rand.New(rand.NewPCG(1, 0)))
	job := elastic.Job{Min: *least, Save: net.Save, Load: net.Load}
	return elastic.Run(ctx, job, func(ctx context.Context, g *elastic.Group) error {
		if err := train(ctx, g, net, trainSet); err != nil {
			return err
		}
		// Should rank 0 die here, the next group's rank 0 does this.
		if g.Comm().Rank() == 0 {
			fmt.Printf("trained for %d steps\naccuracy %.4f\n", g.Step(), accuracy(net, testSet))
		}
		return nil
	})
}

// train is called once for each group, and goes on from the group's step.
func train(ctx context.Context, g *elastic.Group, net *mlp.Net, set digits.Set) error {
	c := g.Comm()
	fmt.Printf("step %d: process %d is rank %d of %d on %s\n", g.Step(), os.Getpid(), c.Rank(), c.Size(), c.Backend())
	sampler, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: set.Len(), Batch: *batchSize, Seed: 1})
	if err != nil {
		return err
	}
	model, err := ddp.New(ctx, c, net.Params())
	if err != nil {
		return err
	}
	defer model.Close()

	for g.Step() < int(*epochs)*sampler.Steps() {
		batch := sampler.Batch(g.Step())
		net.Forward(set, batch)
		net.Backward(set, batch)
		if err := model.Average(ctx, len(batch)); err != nil {
			return err
		}
		if err := g.Commit(ctx, func() error {
			net.Descend(float32(*rate))
			return dieIfDue(g)
		}); err != nil {
			return err
		}
	}
	return model.Verify(ctx)
}

// dieIfDue is kill -9 of this process, at the worst moment: the others may or may not have passed the Commit.
func dieIfDue(g *elastic.Group) error {
	step, c := g.Step()+1, g.Comm()
	if *killEvery < 1 || step%*killEvery != 0 || c.Size() == 1 || c.Rank() != (step / *killEvery - 1)%c.Size() {
		return nil
	}
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	return self.Kill()
}

func accuracy(net *mlp.Net, set digits.Set) float64 {
	all, right := make([]int, set.Len()), 0
	for i := range all {
		all[i] = i
	}
	for batch := range slices.Chunk(all, *batchSize) {
		_, n := net.Forward(set, batch)
		right += n
	}
	return float64(right) / float64(len(all))
}
