// Transformer trains a small character-level language model on Newton's Opticks, which comes with Go. Each rank keeps
// Adam's state for only its cut of the weights. Stop it at any time: it resumes from its latest checkpoint, on any
// number of ranks.
//
//	ccl run -n 4 -- go run ./transformer -steps 100
//	ccl run -n 3 -- go run ./transformer -steps 300
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

var (
	steps     = flag.Int("steps", 300, "the step to train up to")
	batchSize = flag.Int("batch", 16, "lines in a step, on all ranks together")
	passSize  = flag.Int("pass", 4, "lines in one backward pass; a rank with more accumulates its gradients")
	rate      = flag.Float64("rate", 0.01, "learning rate")
	clipNorm  = flag.Float64("clip", 1, "limit on the gradient's norm")
	folder    = flag.String("checkpoint", "transformer-checkpoint", "a folder that all ranks share")
	saveEvery = flag.Int("save-every", 50, "steps between checkpoints")
	textFile  = flag.String("text", "", "the text to learn, in place of Opticks")
)

const reportEvery = 10

func main() {
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 || *passSize < 1 || *saveEvery < 1 || !(*rate > 0) || !(*clipNorm > 0) {
		log.Fatal("transformer takes only flags, and -pass, -save-every, -rate and -clip must be above 0")
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// trainer is one rank's part of the job.
type trainer struct {
	comm      *ccl.Comm
	net       *network
	model     *ddp.Model
	optimizer *adam
	step      [1]int64 // steps so far
}

func (t *trainer) report(format string, args ...any) {
	if t.comm.Rank() == 0 {
		fmt.Printf(format+"\n", args...)
	}
}

// state is all that a checkpoint holds. Every rank lists the weights and the step, which are written once.
func (t *trainer) state() []ddp.Part {
	return append(slices.Concat(t.model.Values(), t.optimizer.state), ddp.Part{Name: "step", Total: 1, Data: ccl.Slice(t.step[:])})
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	training, held, err := readLines(ctx, *textFile)
	if err != nil {
		return err
	}

	t := &trainer{comm: c, net: newNetwork(rand.New(rand.NewPCG(1, 0)))}
	var params []ddp.Param
	for _, w := range t.net.weights {
		params = append(params, ddp.Param{Name: w.name, Value: ccl.Slice(w.value.Data), Grad: ccl.Slice(w.grad.Data)})
	}
	if t.model, err = ddp.New(ctx, c, params); err != nil {
		return err
	}
	defer t.model.Close()
	owned, _ := t.model.Owned()
	t.optimizer = newAdam(t.net, owned)
	t.report("training on %d rank(s), backend %s; rank 0 has Adam's state for %d weights", c.Size(), c.Backend(), t.optimizer.weights())

	switch err := ddp.Load(ctx, c, *folder, t.state()); {
	case err == nil:
		t.report("resuming from step %d", t.step[0])
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := t.train(ctx, training); err != nil {
		return err
	}

	loss, err := ddp.Evaluate(ctx, c, len(held), *passSize, func(indices []int) ([]float64, int, error) {
		loss, tokens := t.net.forward(pick(held, indices))
		return []float64{loss}, tokens, nil
	})
	if err != nil {
		return err
	}
	if c.Rank() == 0 {
		t.report("it writes: %q", t.net.write(rand.New(rand.NewPCG(2, 0))))
	}
	t.report("held-out loss %.4f", loss[0])
	return nil
}

func (t *trainer) train(ctx context.Context, lines []string) error {
	sampler, err := ddp.NewSampler(ctx, t.comm, ddp.Sampling{Samples: len(lines), Batch: *batchSize, Seed: 1})
	if err != nil {
		return err
	}
	lossSum, seen, since := 0.0, 0, time.Now()
	for step := int(t.step[0]) + 1; step <= *steps; step++ {
		// Lines differ in length, so each pass counts by its tokens.
		for indices := range slices.Chunk(sampler.Batch(step-1), *passSize) {
			loss, tokens := t.net.forward(pick(lines, indices))
			t.net.backward()
			if err := t.model.Accumulate(ctx, tokens); err != nil {
				return err
			}
			lossSum, seen = lossSum+loss*float64(tokens), seen+tokens
		}
		err := t.model.Update(ctx, 0, func(norm float64) error {
			if math.IsNaN(norm) || math.IsInf(norm, 0) {
				return fmt.Errorf("the gradient's norm is %v in step %d", norm, step)
			}
			t.optimizer.update(step, *rate, min(1, *clipNorm/norm))
			return nil
		})
		if err != nil {
			return err
		}
		t.step[0] = int64(step)

		if step%reportEvery == 0 || step == *steps {
			mean := []float64{lossSum / float64(seen)}
			if err := ddp.AverageMetrics(ctx, t.comm, seen, mean); err != nil {
				return err
			}
			t.report("step %d/%d  loss %.4f  %.1f s", step, *steps, mean[0], time.Since(since).Seconds())
			lossSum, seen = 0, 0
		}
		if step%*saveEvery == 0 || step == *steps {
			if err := ddp.Save(ctx, t.comm, *folder, t.state()); err != nil {
				return err
			}
			t.report("saved step %d in %s", step, *folder)
		}
	}
	return nil
}
