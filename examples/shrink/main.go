// Shrink fits a line while its last rank vanishes halfway. The others form a smaller communicator and carry on.
// The batches stay the same, so they end where an unharmed job would.
//
//	ccl run -n 4 -- go run ./shrink
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

const points, batchSize, steps, rate = 1000, 50, 100, 0.05

// state is all that training needs in order to go on.
type state struct {
	line [2]float64 // slope and intercept
	step [1]int64
}

func main() {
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
	defer func() { c.Close() }()

	var s state
	doomed := c.Rank() > 0 && c.Rank() == c.Size()-1 // rank 0 must survive: it decides who else has
	for {
		err := train(ctx, c, &s, doomed)
		if err == nil {
			break
		}
		var failure *ccl.Error
		if !errors.Is(err, ccl.ErrPeer) || !errors.As(err, &failure) {
			return err
		}
		survivors, oldRanks, err := c.Shrink(ctx)
		if err != nil {
			return err
		}
		c.Close()
		if c = survivors; c.Rank() == 0 {
			fmt.Printf("lost ranks %v at step %d; going on with %v\n", failure.Peers, s.step[0], oldRanks)
		}
	}
	if c.Rank() == 0 {
		fmt.Printf("y = %.6f x + %.6f\n", s.line[0], s.line[1])
	}
	return nil
}

func train(ctx context.Context, c *ccl.Comm, s *state, doomed bool) error {
	// A failure can leave some survivors a step ahead. ddp.New gives all of them rank 0's weights and step.
	var grad [2]float64
	model, err := ddp.New(ctx, c, []ddp.Param{
		{Name: "line", Value: ccl.Slice(s.line[:]), Grad: ccl.Slice(grad[:])},
		{Name: "step", Value: ccl.Slice(s.step[:])},
	})
	if err != nil {
		return err
	}
	defer model.Close()
	sampler, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: points, Batch: batchSize, Seed: 1})
	if err != nil {
		return err
	}

	for ; s.step[0] < steps; s.step[0]++ {
		if doomed && s.step[0] == steps/2 {
			// To its peers this is a crash. Any other status would make the launcher stop them.
			os.Exit(0) //nolint:gocritic // nothing may be closed
		}
		batch := sampler.Batch(int(s.step[0]))
		clear(grad[:])
		for _, i := range batch {
			x := math.Sin(float64(i))
			miss := s.line[0]*x + s.line[1] - (3*x + 2)
			grad[0] += 2 * miss * x / float64(len(batch))
			grad[1] += 2 * miss / float64(len(batch))
		}
		if err := model.Average(ctx, len(batch)); err != nil {
			return err
		}
		s.line[0] -= rate * grad[0]
		s.line[1] -= rate * grad[1]
	}
	return model.Verify(ctx)
}
